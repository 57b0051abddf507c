package redisnode

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
)

var (
	//go:embed lua/batch.lua
	batchSource string
	//go:embed lua/locks.lua
	locksSource string
	//go:embed lua/entries.lua
	entriesSource string

	// Redis lets a script that has deleted something go on writing when it is
	// full. Two scripts keep a lock's release from admitting a new claim.
	locksScript   = newScript(locksSource)
	entriesScript = newScript(entriesSource)
	scripts       = [...]*script{locksScript, entriesScript}
)

type script struct{ source, hash string }

func newScript(verbs string) *script {
	source := strings.Replace(batchSource, "--VERBS--", verbs, 1)
	return &script{source, redis.NewScript(source).Hash()}
}

// Op is one operation on one key.
type Op struct {
	Key    string
	Asking bool // Cluster sent it here with ASK
	Next   *Op  // see Then

	// Reply and Err are the result. Err is marked with
	// lockengine.ErrNotApplied if that is certain.
	Reply any
	Err   error

	script     *script
	text       string // the argument that is its own
	form       form
	plain      bool      // try SET NX first, which costs Redis less than a script
	replicated bool      // a reply of 1 must reach the replicas
	doubtful   bool      // it was sent and no reply came, so it may have been applied
	cmd        redis.Cmd // of the call in which it is first
	deadline   time.Time
	own        chan *Op
	done       chan<- *Op // nil if the next in the queue belongs with it
}

// form is the part of an operation that others in its batch may share.
type form struct {
	verb   string
	millis int64
	detail string
}

var opPool = sync.Pool{New: func() any { return &Op{own: make(chan *Op, 1)} }}

func newOp(s *script, key, text string, f form) *Op {
	op := opPool.Get().(*Op)
	op.script, op.Key, op.text, op.form = s, key, text, f
	return op
}

// Then adds a Mark that is set only if op, a Swap, writes. Outside a Cluster, Do
// sends them in one script call. In one, the caller sends Next if op is OK.
func (op *Op) Then(mark *Op) {
	mark.form.detail, mark.Next, op.Next = afterSwap, op.Next, mark
}

const afterSwap = "after swap"

// FirstErr returns the error of op, or else of one that follows it.
func (op *Op) FirstErr() error {
	if op.Err != nil || op.Next == nil {
		return op.Err
	}
	return op.Next.FirstErr()
}

// Free recycles a finished operation, and those that follow it.
func (op *Op) Free() {
	if op.Next != nil {
		op.Next.Free()
	}
	*op = Op{own: op.own}
	opPool.Put(op)
}

// OK reports whether the operation did what it was asked to.
func (op *Op) OK() bool { return op.Err == nil && op.Reply == int64(1) }

// Released reports whether a release found its lock. If a reply was lost, the
// earlier attempt is taken to have found it.
func (op *Op) Released() bool { return op.OK() || (op.Err == nil && op.doubtful) }

// millis rounds up, since Redis refuses an expiry of zero.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// Acquire is the operation of lockengine.Store.Acquire.
func Acquire(key, token string, ttl time.Duration, waiters int) *Op {
	op := newOp(locksScript, key, token, form{"acquire", millis(ttl), strconv.Itoa(waiters)})
	op.replicated, op.plain = true, waiters == 0
	return op
}

// Renew is the operation of lockengine.Store.Renew.
func Renew(key, token string, ttl time.Duration) *Op {
	return newOp(locksScript, key, token, form{verb: "renew", millis: millis(ttl)})
}

// Release is the operation of lockengine.Store.Release.
func Release(key, token string) *Op { return newOp(locksScript, key, token, form{verb: "release"}) }

// Revoke is the operation of lockengine.Store.Revoke. Its reply is the token.
func Revoke(key string) *Op { return newOp(locksScript, key, revokedChannel, form{verb: "revoke"}) }

// Swap is the operation of lockengine.OutcomeStore.Swap.
func Swap(key, old string, next lockengine.Entry) *Op {
	var value string
	if next.Token != "" {
		value = next.Token + "\n" + string(next.Data)
	}
	op := newOp(entriesScript, key, value, form{"swap", millis(next.TTL), old})
	// A renewal or a deletion that a failover loses errs on the safe side.
	op.replicated = next.Token != "" && next.Token != old
	return op
}

// Get is the operation of lockengine.OutcomeStore.Get.
func Get(key string, watch bool) *Op {
	return newOp(entriesScript, key, strconv.FormatBool(watch), form{verb: "get"})
}

// Mark is the operation of lockengine.OutcomeStore.Mark.
func Mark(key, token string, ttl time.Duration) *Op {
	return newOp(entriesScript, key, token, form{verb: "mark", millis: millis(ttl)})
}

// Entry returns what a Swap or a Get found.
func (op *Op) Entry() lockengine.Entry {
	pair, _ := op.Reply.([]any)
	if len(pair) != 2 {
		return lockengine.Entry{}
	}
	value, _ := pair[0].(string)
	ttl, _ := pair[1].(int64)
	head, data, _ := strings.Cut(value, "\n")
	token, _, _ := strings.Cut(head, "\t")
	return lockengine.Entry{Token: token, Data: []byte(data), TTL: time.Duration(ttl) * time.Millisecond}
}

// parseLock reads a lock's value. A key that is kept for a gateway's turn has
// no holder.
func parseLock(key, value string) (held lockengine.Held, ok bool) {
	token, line, _ := strings.Cut(value, "\n")
	held = lockengine.Held{Key: key, Token: token}
	for place := range strings.SplitSeq(line, "\n") {
		waiters, _ := strconv.Atoi(place[strings.LastIndexByte(place, ' ')+1:])
		held.Waiters += waiters
	}
	return held, !strings.HasPrefix(token, "idemlock-turn ")
}
