//go:build integration

package redlock_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/idemlock/idemlock/internal/testbed"
	"github.com/idemlock/idemlock/lockengine"
	"github.com/idemlock/idemlock/lockengine/redlock"
	"github.com/idemlock/idemlock/lockengine/storetest"
)

func five(t *testing.T) (servers []*testbed.Redis, urls []string) {
	t.Parallel()
	for i := range 5 {
		servers = append(servers, testbed.StartRedis(t))
		urls = append(urls, servers[i].URL())
	}
	return servers, urls
}

func connect(t *testing.T, urls []string, timeout time.Duration) lockengine.Store {
	store, err := redlock.New(urls, redlock.Options{Timeout: timeout})
	testbed.Must(t, err)
	return store
}

func gateway(t *testing.T, urls []string, timeout time.Duration) *lockengine.Engine {
	e := lockengine.New(connect(t, urls, timeout), lockengine.Config{})
	t.Cleanup(func() { testbed.Must(t, e.Close()) })
	return e
}

func cycle(t *testing.T, e *lockengine.Engine, key string) error {
	lease, err := e.Acquire(t.Context(), lockengine.LockOptions{}, key)
	if err != nil {
		return err
	}
	return lease.Release()
}

func TestConformance(t *testing.T) {
	_, urls := five(t)
	storetest.Run(t, storetest.Backend{Connect: func(t *testing.T) lockengine.Store { return connect(t, urls, 10*time.Second) }})
}

// With a time-out of an hour, any call that waited for the paused server would hang.
func TestNobodyWaitsForAPausedServer(t *testing.T) {
	servers, urls := five(t)
	a, b := gateway(t, urls, time.Hour), gateway(t, urls, time.Hour)
	servers[0].Kill()
	servers[1].Pause()
	for i := range 200 {
		lease, err := a.Acquire(t.Context(), lockengine.LockOptions{}, fmt.Sprint(i))
		testbed.Must(t, err)
		if err := cycle(t, b, fmt.Sprint(i)); !errors.Is(err, lockengine.ErrBusy) {
			t.Fatalf("a held key: %v", err)
		}
		testbed.Must(t, lease.Release())
	}
	servers[1].Resume()
	testbed.Until(t, "the paused server to catch up", func() bool { return len(servers[1].Keys("*")) == 0 })
}

func TestNoMajorityIsAFailureAndLeavesNothing(t *testing.T) {
	servers, urls := five(t)
	e := gateway(t, urls, 10*time.Second)
	for _, s := range servers[:3] {
		s.Kill()
	}
	if err := cycle(t, e, "k"); err == nil || !strings.Contains(err.Error(), "no majority") {
		t.Fatalf("got %v", err)
	}
	testbed.Until(t, "the undo", func() bool { return len(servers[3].Keys("*"))+len(servers[4].Keys("*")) == 0 })
	servers[0].Start()
	testbed.Await(t, "recovery", func() error { return cycle(t, e, "k") })
}

func TestOnlyAMajorityCounts(t *testing.T) {
	servers, urls := five(t)
	e := gateway(t, urls, 10*time.Second)
	for _, s := range servers[:2] {
		s.Do("set", "lock:k", "php")
	}
	testbed.Await(t, "a lock on the other three", func() error { return cycle(t, e, "k") })
	servers[2].Do("set", "lock:k", "php")
	if err := cycle(t, e, "k"); !errors.Is(err, lockengine.ErrBusy) {
		t.Fatalf("got %v", err)
	}

	lease, err := e.Acquire(t.Context(), lockengine.LockOptions{Terms: lockengine.Terms{Lease: 6 * time.Second}}, "lost")
	testbed.Must(t, err)
	for _, s := range servers[:3] {
		testbed.Until(t, "the lock to be deleted", func() bool { return s.Do("del", "lock:lost") == int64(1) })
	}
	<-lease.Done()
}

func TestUnlockFindsOnlyWhatMayHaveAMajority(t *testing.T) {
	servers, urls := five(t)
	e := gateway(t, urls, 10*time.Second)
	unlock := func(holders int, want bool) {
		t.Helper()
		for _, s := range servers[:holders] {
			s.Do("set", "lock:k", "php")
		}
		if freed, err := e.Unlock("k"); freed != want || err != nil {
			t.Fatalf("a key on %d servers: got %v, %v", holders, freed, err)
		}
		for _, s := range servers[:holders] {
			if keys := s.Keys("*"); len(keys) > 0 {
				t.Fatalf("left %v", keys)
			}
		}
	}
	unlock(2, false)
	unlock(3, true)
	servers[4].Kill()
	unlock(1, false)
	unlock(2, true)
}

func TestOneServerUnderTwoNamesIsRefused(t *testing.T) {
	servers, urls := five(t)
	urls[1] = testbed.RedisURL(testbed.StartProxy(t, servers[0].Addr).Addr)
	e := gateway(t, urls, 10*time.Second)
	testbed.Until(t, "the refusal", func() bool {
		return strings.Contains(fmt.Sprint(cycle(t, e, "k")), "are the same Redis server")
	})
}
