// Package redisnode talks to one Redis primary, for redisstore and redlock.
//
// Operations that are waiting when the connection comes free go out together,
// in one round trip. One that finds the connection free is sent at once, on its
// caller's goroutine.
package redisnode

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemlock/idemlock/lockengine"
)

// maxBatch keeps one script call short for Redis's other clients, and the
// number of a form within a byte.
const maxBatch = 256

// maxBatchBytes keeps large outcomes from making a batch too slow to succeed.
const maxBatchBytes = 1 << 20

// AutoReplicas, as Config.MinReplicas, waits for one replica if there are any.
const AutoReplicas = -1

// Config holds a node's settings.
type Config struct {
	Channel     string // where this gateway is woken
	Timeout     time.Duration
	MinReplicas int
	Cluster     bool // a script call may touch only one slot

	// Vouch, if set, is asked about a primary that has no replica. One that a
	// failover has replaced looks the same, and loses whatever it is told.
	Vouch func(ctx context.Context, runID string) bool
}

// Node is a connection to one primary.
type Node struct {
	Client *redis.Client
	config Config
	info   atomic.Pointer[info]
	kick   chan struct{}
	closed chan struct{}

	mu      sync.Mutex
	queue   []*Op
	spare   []*Op
	sending bool // some goroutine is the sender
	stopped bool

	// The rest belongs to the sender.
	ready bool // the last batch was answered
	calls []call
	args  []any
}

// New returns a node that owns client. The client's options come from Tune.
func New(client *redis.Client, config Config) *Node {
	n := &Node{Client: client, config: config, kick: make(chan struct{}, 1), closed: make(chan struct{})}
	n.info.Store(&info{})
	go n.drain()
	return n
}

// Close fails the operations under way.
func (n *Node) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopped {
		return nil
	}
	n.stopped = true
	close(n.closed)
	return n.Client.Close()
}

// Do runs op, and returns by the deadline.
func (n *Node) Do(op *Op, deadline time.Time) {
	if n.enqueue(op, deadline, op.own) && n.sendBatch() {
		n.handOver()
	}
	<-op.own
}

// Go queues op, and sends it to done when it has finished. There must be room.
// Operations on locks that are queued this way run in order.
func (n *Node) Go(op *Op, deadline time.Time, done chan<- *Op) {
	op.plain = false
	if n.enqueue(op, deadline, done) {
		n.handOver()
	}
}

// enqueue reports whether the caller has become the sender.
func (n *Node) enqueue(op *Op, deadline time.Time, done chan<- *Op) bool {
	op.deadline, op.done, op.Reply, op.Err = deadline, done, nil, nil
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = append(n.queue, op)
	idle := !n.sending
	n.sending = true
	return idle
}

// handOver makes the node's own goroutine the sender.
func (n *Node) handOver() {
	n.mu.Lock()
	stopped := n.stopped
	if !stopped {
		n.kick <- struct{}{} // has room: there is only one sender
	}
	n.mu.Unlock()
	for stopped && n.sendBatch() {
	}
}

func (n *Node) drain() {
	for {
		select {
		case <-n.kick:
		case <-n.closed:
			if len(n.kick) == 0 {
				return
			}
			<-n.kick
		}
		for more := true; more; {
			n.gather()
			more = n.sendBatch()
		}
	}
}

// gather lets the callers that are ready to run join the batch. It waits for no other.
func (n *Node) gather() {
	for before, queued := -1, 0; queued > before && queued < maxBatch; {
		runtime.Gosched()
		n.mu.Lock()
		before, queued = queued, len(n.queue)
		n.mu.Unlock()
	}
}

// sendBatch sends what is queued. It reports whether the caller is still the
// sender: more has come, or is likely to from the many that were just answered.
func (n *Node) sendBatch() (more bool) {
	n.mu.Lock()
	batch := n.queue
	if len(batch) == 0 {
		n.sending = false
		n.mu.Unlock()
		return false
	}
	if size := batchSize(batch); size < len(batch) {
		batch, n.queue = batch[:size:size], batch[size:]
	} else {
		n.queue, n.spare = n.spare, nil
	}
	n.mu.Unlock()

	deadline := batch[0].deadline
	err := n.send(batch, deadline)

	if err != nil && !time.Now().Before(deadline) {
		n.mu.Lock()
		// The server has been silent for a whole time-out. Sending the rest
		// with what little time each has left could keep it from recovering.
		fail(n.queue, err)
		batch, n.queue = append(batch, n.queue...), nil
		n.mu.Unlock()
	}

	for _, op := range batch {
		if op.Err != nil && !op.doubtful {
			op.Err = lockengine.NotApplied(op.Err)
		}
		op.done <- op
	}
	clear(batch)

	n.mu.Lock()
	defer n.mu.Unlock()
	n.spare = batch[:0]
	n.sending = len(n.queue) > 0 || len(batch) > 1
	return n.sending
}

// batchSize returns how many of the queued operations go out together.
func batchSize(queue []*Op) (size int) {
	for bytes := 0; size < min(len(queue), maxBatch) && bytes < maxBatchBytes; size++ {
		bytes += len(queue[size].text)
	}
	return size
}

func fail(ops []*Op, err error) {
	for _, op := range ops {
		op.Err = err
	}
}

// send tries a batch up to three times. Every operation can be repeated.
func (n *Node) send(batch []*Op, deadline time.Time) (err error) {
	ctx := deadlineContext{context.Background(), deadline}
	for range 3 {
		if !n.ready {
			// Asking first tells a server that is down, where nothing needs
			// undoing, from one that may have applied the batch.
			err = n.prepare(deadline)
		}
		if n.ready {
			err = n.exchange(ctx, batch)
			n.ready = err == nil
			for _, op := range batch {
				// What was answered before the exchange failed has been applied.
				op.doubtful = op.doubtful || err != nil && op.Err == nil
			}
		}
		if err == nil || errors.Is(err, redis.ErrClosed) || !time.Now().Before(deadline) {
			break
		}
	}
	if err != nil {
		fail(batch, err)
	}
	return err
}

func (n *Node) prepare(deadline time.Time) error {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	err := n.Check(ctx)
	n.ready = err == nil
	return err
}

// deadlineContext gives go-redis the deadline that it sets on the socket,
// without the timer of context.WithDeadline.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }
