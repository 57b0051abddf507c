// Package report finds the endpoints that get duplicates. Its memory is bounded
// whatever the traffic, and it keeps no body, query or header.
package report

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/idemlock/idemlock/internal/digest"
)

const (
	// Horizon is how soon after a request an identical one counts as a duplicate.
	Horizon = 10 * time.Second

	// MaxEndpoints is how many are tracked. Past it, the dullest makes room.
	MaxEndpoints = 1000

	// recentSlots is how many operations and callers are kept in mind. One that
	// collides with a newer one is forgotten early.
	recentSlots = 1 << 16

	// Repeats in a row, each after the last has ended, are meant: people stop
	// clicking sooner. Slow ones need a shorter run to tell.
	fastStreak = 5
	slowStreak = 3
	slowGap    = 500 * time.Millisecond
)

// Report gathers the findings. It is safe for concurrent use.
type Report struct {
	since time.Time
	seed  maphash.Seed

	mu        sync.Mutex
	endpoints map[Endpoint]*counts
	evicted   int64
	recent    *[recentSlots]operation // made on first use
	latest    *[recentSlots]uint64    // by caller, the operation that they began last
}

type counts struct {
	requests, overlapping, justAfter, stopped, missing int64

	inStreaks int64
	gaps      histogram // from the first's start to the duplicate's
	pauses    histogram // from the first's end, for those just after
	open      bool      // the rule that sees it is one that watches for candidates
}

func (c *counts) duplicates() int64 { return c.overlapping + c.justAfter + c.stopped }

type operation struct {
	id             uint64
	started, ended time.Duration // since the report began
	running        int32
	streak         int32
	polling        bool
}

// New returns an empty report.
func New() *Report {
	return &Report{since: time.Now(), seed: maphash.MakeSeed(), endpoints: map[Endpoint]*counts{}}
}

// countsOf returns the endpoint's counts. The caller holds the mutex.
func (r *Report) countsOf(e Endpoint) *counts {
	c := r.endpoints[e]
	if c == nil {
		if len(r.endpoints) >= MaxEndpoints {
			r.evict()
		}
		c = &counts{}
		r.endpoints[e.clone()] = c
	}
	return c
}

// evict drops the dullest of a sample of the endpoints.
func (r *Report) evict() {
	var dullest Endpoint
	var least *counts
	sample := 16
	for e, c := range r.endpoints {
		if least == nil || c.duplicates() < least.duplicates() || c.duplicates() == least.duplicates() && c.requests < least.requests {
			dullest, least = e, c
		}
		if sample--; sample == 0 {
			break
		}
	}
	delete(r.endpoints, dullest)
	r.evicted++
}

// Reloaded withdraws the proposals, which may be in force now. One comes back
// when its endpoint is observed again.
func (r *Report) Reloaded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.endpoints {
		c.open = false
	}
}

// Stopped counts a duplicate that an enforcing rule kept from running.
func (r *Report) Stopped(e Endpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.countsOf(e).stopped++
}

// Missing counts an observed request that lacks a field of its rule's key.
func (r *Report) Missing(e Endpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.countsOf(e)
	c.requests++
	c.missing++
}

// Visit is an observed request that is under way.
type Visit struct {
	id                  uint64
	overlaps, justAfter bool
	gap, pause          time.Duration
	inStreak            int64
}

// Begin notes that an operation has started. If caller is not zero, that
// caller's earlier operations stop counting, as they do under a rule.
func (r *Report) Begin(key string, caller digest.Sum) Visit {
	v, now := Visit{id: maphash.String(r.seed, key)}, time.Since(r.since)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil {
		r.recent, r.latest = new([recentSlots]operation), new([recentSlots]uint64)
	}
	op, latest := &r.recent[v.id%recentSlots], &r.latest[maphash.Comparable(r.seed, caller)%recentSlots]
	v.gap, v.pause = now-op.started, now-op.ended
	switch {
	case op.id == v.id && op.running > 0:
		v.overlaps = true
	case op.id == v.id && v.pause <= Horizon && (caller == digest.Sum{} || *latest == v.id):
		v.justAfter = true
		if op.streak++; op.polling {
			v.inStreak = 1
		} else if op.polling = op.streak >= fastStreak || op.streak >= slowStreak && v.gap >= slowGap; op.polling {
			v.inStreak = int64(op.streak)
		}
	default:
		*op = operation{id: v.id}
	}
	op.started, *latest = now, v.id
	op.running++
	return v
}

// End notes that the request has ended, and counts it under e unless that is
// nil. open says that a rule may be proposed for the endpoint.
func (r *Report) End(v Visit, e *Endpoint, open bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if op := &r.recent[v.id%recentSlots]; op.id == v.id && op.running > 0 {
		op.running--
		op.ended = time.Since(r.since)
	}
	if e == nil {
		return
	}
	c := r.countsOf(*e)
	c.requests++
	c.inStreaks += v.inStreak
	c.open = open
	if v.overlaps {
		c.overlapping++
		c.gaps.add(v.gap)
	} else if v.justAfter {
		c.justAfter++
		c.gaps.add(v.gap)
		c.pauses.add(v.pause)
	}
}

// bounds are the upper ends of a histogram's buckets, in milliseconds.
var bounds = [...]int64{10, 25, 50, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000, 3000, 5000, 7000, 10_000, 30_000, 300_000}

type histogram [len(bounds)]int64

func (h *histogram) add(d time.Duration) {
	i := 0
	for i < len(bounds)-1 && d.Milliseconds() > bounds[i] {
		i++
	}
	h[i]++
}

// quantile returns the bound, in milliseconds, under which that share falls.
func (h *histogram) quantile(share float64) int64 {
	var total, below int64
	for _, n := range h {
		total += n
	}
	for i, n := range h {
		if below += n; n > 0 && float64(below) >= share*float64(total) {
			return bounds[i]
		}
	}
	return 0
}
