// Package lockengine provides leased locks and run-once operations on top of a
// store.
//
// [Engine.Acquire] takes locks, and [Engine.Begin] claims an operation or
// returns its remembered outcome. Renewal, queueing and recovery from lost
// replies are done here, the same way for every store. The stores are in the
// sub-packages, and storetest is the suite that they all pass.
package lockengine

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"
)

// DefaultLease is the lease of a lock or a claim that states none.
const DefaultLease = 10 * time.Second

var (
	// ErrBusy means that a key was held until the wait ended, or that its
	// queue was full.
	ErrBusy = errors.New("the key is held")

	// ErrLost means that a lease ended before its holder gave it up, so
	// someone else may have run at the same time.
	ErrLost = errors.New("the lease was lost")

	// ErrMaxHold is the reason given for a lease that lapsed after MaxHold.
	ErrMaxHold = errors.New("the lease was held too long and has lapsed")

	// ErrNoOutcomes means that the engine's store is not an OutcomeStore.
	ErrNoOutcomes = errors.New("this store cannot remember outcomes")
)

// Config holds an engine's settings. The zero value is ready to use.
type Config struct {
	// Gateway names this process in Locks. The default is the host name.
	Gateway string

	// OnStoreCall, if set, is told how each store operation went.
	OnStoreCall func(took time.Duration, err error)
}

// Engine is one gateway's access to a store. It is safe for concurrent use.
// Share one per store: callers of the same key are lined up in the engine, and
// only the first talks to the store.
type Engine struct {
	store    Store
	outcomes OutcomeStore // nil if the store has only locks
	config   Config
	repairs  repairs
	nursery  nursery

	mu      sync.Mutex
	slots   map[string]*slot
	flights map[string]*flight
}

// New returns an engine that owns store.
func New(store Store, config Config) *Engine {
	if config.Gateway == "" {
		host, _ := os.Hostname()
		config.Gateway = cmp.Or(host, "unknown")
	}
	config.Gateway = strings.Join(strings.Fields(config.Gateway), "_")
	e := &Engine{store: store, config: config, slots: map[string]*slot{}, flights: map[string]*flight{}}
	e.outcomes, _ = store.(OutcomeStore)
	e.repairs.pending = map[repairKey]*repair{}
	e.repairs.closed = make(chan struct{})
	store.Listen(listener{e})
	return e
}

// Close closes the store. Leases that are still held lapse.
func (e *Engine) Close() error {
	e.repairs.close()
	return e.store.Close()
}

// Health returns the state of the store.
func (e *Engine) Health() Health { return e.store.Health() }

// called reports a store operation that began at start, and returns its error.
func (e *Engine) called(start time.Time, err error) error {
	if e.config.OnStoreCall != nil {
		e.config.OnStoreCall(time.Since(start), err)
	}
	return err
}

type listener struct{ *Engine }

func (e listener) Wake(key string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s := e.slots[key]; s != nil {
		s.poll.wake()
	}
	if f := e.flights[key]; f != nil {
		f.poll.wake()
	}
}

func (e listener) Revoked(key, token string) {
	if h := e.holdOf(key); h != nil && h.token == token {
		h.revoke()
	}
}

// holdOf returns nil unless the key is held here.
func (e *Engine) holdOf(key string) *hold {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s := e.slots[key]; s != nil {
		return s.hold
	}
	return nil
}

// The pause between two looks at a key that someone else holds. A wake-up
// normally comes first; the looks are for holders that announce nothing.
const (
	firstPoll = 10 * time.Millisecond
	lastPoll  = 100 * time.Millisecond
)

// poll paces the one goroutine that watches a key in the store.
type poll struct {
	woken chan struct{} // made under Engine.mu, before the first look
	pause time.Duration
}

func (p *poll) start() {
	if p.woken == nil {
		p.woken = make(chan struct{}, 1)
	}
}

func (p *poll) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// sleep returns when it is time for the next look, or after limit, or on stop.
func (p *poll) sleep(stop <-chan struct{}, limit time.Duration) {
	p.pause = min(max(2*p.pause, firstPoll), lastPoll)
	timer := time.NewTimer(min(jitter(p.pause), limit))
	defer timer.Stop()
	select {
	case <-p.woken:
	case <-timer.C:
	case <-stop:
	}
}

// jitter returns a random time between half of d and d.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
