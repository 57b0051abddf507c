package lockengine

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// LockInfo describes a held lock. Only Key is set for another program's lock.
type LockInfo struct {
	Key     string
	Label   string
	Gateway string
	Since   time.Time // by the holder's clock
	Waiters int       // on this gateway, and on others as they last reported
}

// Locks returns up to limit of the held locks whose keys start with prefix,
// oldest first, and how many there are.
func (e *Engine) Locks(ctx context.Context, prefix string, limit int) (locks []LockInfo, total int, err error) {
	held, total, err := e.store.List(ctx, prefix, limit)
	if err != nil {
		return nil, 0, err
	}
	locks = make([]LockInfo, len(held))
	for i, h := range held {
		locks[i] = describeToken(h)
	}
	slices.SortFunc(locks, func(a, b LockInfo) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key))
	})
	locks = locks[:min(limit, len(locks))]

	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range locks {
		// Those who wait behind a holder on their own gateway never tell the store.
		if s := e.slots[locks[i].Key]; s != nil && s.hold != nil {
			locks[i].Waiters += s.count
		}
	}
	return locks, total, nil
}

// Unlock frees a key whoever holds it, and reports whether anyone did. The
// holder's lease is lost.
func (e *Engine) Unlock(key string) (bool, error) {
	h := e.holdOf(key)
	token, err := e.store.Revoke(key)
	if err != nil {
		return false, err
	}
	// Without a token, the store had already dropped what is held here.
	if h != nil && (token == "" || token == h.token) {
		h.revoke()
		return true, nil
	}
	listener{e}.Revoked(key, token)
	return token != "", nil
}

// Forget drops an operation's claim or outcome, so that it can run again, and
// reports whether there was one.
func (e *Engine) Forget(key string) (bool, error) {
	if e.outcomes == nil {
		return false, ErrNoOutcomes
	}
	if err := e.repairs.finish(repairKey{key, true}); err != nil {
		return false, err
	}
	e.mu.Lock()
	var claim *Claim
	if f := e.flights[key]; f != nil {
		claim = f.claim
	}
	e.mu.Unlock()
	if claim != nil {
		claim.lost()
		return true, claim.Forget()
	}
	for {
		entry, err := e.get(key, false)
		if err != nil || entry.Token == "" {
			return false, err
		}
		if _, swapped, err := e.swap(key, entry.Token, Entry{}); err != nil || swapped {
			return swapped, err
		}
	}
}

// Stats counts what this engine is doing now.
type Stats struct {
	Locks   int // keys held here
	Cooling int // those of them that only wait for the end of ReleaseAfter
	Claims  int // operations running here
	Waiters int // callers waiting for either
}

// Stats returns the current counts.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	var stats Stats
	for _, s := range e.slots {
		stats.Waiters += s.waiters()
		if s.hold != nil {
			stats.Locks++
			if s.hold.cooling.Load() {
				stats.Cooling++
			}
		}
	}
	for _, f := range e.flights {
		stats.Waiters += f.waiters
		if f.claim != nil {
			stats.Claims++
		}
	}
	return stats
}
