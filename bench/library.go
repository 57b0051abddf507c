package main

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/idemlock/idemlock/bench/peer"
	"github.com/idemlock/idemlock/internal/testbed"
	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/redisstore"
)

const (
	ours    = "idemlock"
	clients = 64
	hotHold = 2 * time.Millisecond
)

var libraries = append([]string{ours}, peer.Names...)

func newEngine(t *scope, url string) *lockengine.Engine {
	store, err := redisstore.New(url, redisstore.Options{})
	testbed.Must(t, err)
	engine := lockengine.New(store, lockengine.Config{})
	t.Cleanup(func() { testbed.Must(t, engine.Close()) })
	return engine
}

func newLocker(t *scope, name, url string) peer.Locker {
	if name != ours {
		locker, err := peer.New(name, url)
		testbed.Must(t, err)
		t.Cleanup(func() { testbed.Must(t, locker.Close()) })
		return locker
	}
	engine := newEngine(t, url)
	return peer.Locker{Lock: func(key string, wait bool) (func() error, error) {
		var options lockengine.LockOptions
		if wait {
			options.Wait = peer.Patience
		}
		lease, err := engine.Acquire(context.Background(), options, key)
		return lease.Release, err
	}}
}

// bestPeer is the fastest but the first, or the first if it is alone.
func bestPeer(results []*contender) *contender { return fastest(results[min(1, len(results)-1):]) }

func library(t *scope) {
	for _, goroutines := range []int{clients, 1} {
		var all []*contender
		for _, name := range libraries {
			locker := newLocker(t, name, testbed.StartRedis(t).URL())
			all = append(all, &contender{name: name, measure: func(d time.Duration) sample {
				return loop(t, goroutines, d, func(int) (time.Duration, error) {
					release, err := locker.Lock("order:"+strconv.FormatInt(fresh(), 10), false)
					if err != nil {
						return 0, err
					}
					return 0, release()
				})
			}})
		}
		results := compare(all...)
		table("Acquire and release on Redis, distinct keys, goroutines: "+strconv.Itoa(goroutines), "Library", "A second", "To the best peer")
		for _, c := range results {
			row("%s | %.0f | %.2f", c.name, c.median(rate), c.over(bestPeer(results), rate))
			if goroutines == clients {
				libraryPanel.add(c.name, c.median(rate))
			}
		}
	}
}

var errOverlap = errors.New("two clients held the key at once")

// holder is the work under a hot key.
type holder struct{ inside atomic.Int64 }

func (h *holder) hold() error {
	defer h.inside.Add(-1)
	if h.inside.Add(1) > 1 {
		return errOverlap
	}
	time.Sleep(hotHold)
	return nil
}

func hotKey(t *scope) {
	var all []*contender
	for _, name := range libraries {
		url := testbed.StartRedis(t).URL()
		lockers := [2]peer.Locker{newLocker(t, name, url), newLocker(t, name, url)}
		var h holder
		all = append(all, &contender{name: name, measure: func(d time.Duration) sample {
			return loop(t, clients, 2*d, func(client int) (time.Duration, error) {
				start := time.Now()
				release, err := lockers[client%2].Lock("sale", true)
				if err != nil {
					return 0, err
				}
				return time.Since(start), errors.Join(h.hold(), release())
			})
		}})
	}
	results := compare(all...)
	best := bestPeer(results)
	results = append(results, compare(hotKeyThroughGateways(t))...)
	table("One hot key, 64 clients on two lockers, held 2 ms", "Locker", "A second", "To the best peer", "Mean wait, ms", "p99 wait, ms")
	for _, c := range results {
		row("%s | %.0f | %.2f | %.0f | %.0f", c.name, c.median(rate), c.over(best, rate), c.median(mean), c.median(p99))
	}
}

func hotKeyThroughGateways(t *scope) *contender {
	upstream, store := startSlowUpstream(t), "redis "+testbed.StartRedis(t).URL()
	const rule = "lock sale {\nwait 1m\n}"
	gateways := [2]*gateway{startGateway(t, store, rule, upstream), startGateway(t, store, rule, upstream)}
	return &contender{name: ours + ", through two gateways", measure: func(d time.Duration) sample {
		return loop(t, clients, 2*d, func(client int) (time.Duration, error) { return gateways[client%2].post("/hot", smallJSON, fresh()) })
	}}
}
