package lockengine

import (
	"sync"
	"sync/atomic"
	"time"
)

// Claim is the right to run an operation. It is renewed until it is settled or
// forgotten.
type Claim struct {
	engine   *Engine
	flight   *flight
	op       Operation
	running  Record
	entry    Entry
	watchdog watchdog
	isLost   atomic.Bool

	mu      sync.Mutex // held while settling or forgetting
	token   string     // of the last entry that the store confirmed
	settled bool
	closed  bool // nothing more may be written
}

func newClaim(e *Engine, f *flight, op *Operation) *Claim {
	c := &Claim{engine: e, flight: f, op: *op, token: entryToken()}
	c.running.Data, c.running.token = op.Data, c.token
	c.entry = c.running.encode(op.lease(), op.lease()+op.Unknown)
	return c
}

// Settle records the outcome and hands it to those who wait. It returns ErrLost
// if the operation has a newer claim, which is left alone, or if MaxHold has
// passed. If the store fails, the write is retried in the background.
//
// A later call revises the outcome, unless someone has amended or replaced it.
func (c *Claim) Settle(outcome Outcome) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.stop()
	if c.closed {
		return ErrLost
	}
	record := &Record{State: Settled, Data: outcome.Data, Ended: time.Now(), key: c.op.Key, token: entryToken()}
	if outcome.Yield {
		record.sequences = c.op.Sequences
	}
	end, revising := record.Ended.Add(outcome.Remember), c.settled
	c.settled = true

	entry := record.encode(outcome.Remember, max(outcome.Remember, linger))
	written, err := c.write(c.token, entry, revising)
	if err != nil && !revising {
		c.closed = true
		c.settleLater(record, outcome.Brief, end)
	}
	c.token = record.token

	// Whoever arrived until now overlapped with the operation.
	shared := &Record{State: Settled, Data: record.Data, Ended: time.Now(), until: end,
		key: record.key, token: record.token, sequences: record.sequences}
	c.engine.land(c.flight, shared, nil)
	if err == nil && !written {
		return ErrLost
	}
	return err
}

func (c *Claim) settleLater(record *Record, brief []byte, end time.Time) {
	if brief != nil {
		record = &Record{State: Settled, Data: brief, Ended: record.Ended, token: entryToken(), sequences: record.sequences}
	}
	old := c.token
	c.engine.repairs.add(repairKey{c.op.Key, true}, max(time.Until(end), repairFor), func() error {
		left := time.Until(end)
		_, err := c.write(old, record.encode(left, max(left, linger)), true)
		return err
	})
}

// write puts entry in place of old. If the store has dropped the claim and
// nobody took it, the outcome is still worth having there.
func (c *Claim) write(old string, entry Entry, quiet bool) (written bool, err error) {
	current, written, err := c.engine.swap(c.op.Key, old, entry)
	if err != nil || written {
		return written, err
	}
	if !quiet {
		c.lost()
	}
	if current.Token == "" {
		_, written, err = c.engine.swap(c.op.Key, "", entry)
	}
	return written, err
}

// Forget withdraws the claim, so that the operation can run again. If the store
// fails, that is retried in the background.
func (c *Claim) Forget() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.stop()
	if c.closed {
		return nil
	}
	c.closed = true
	_, _, err := c.engine.swap(c.op.Key, c.token, Entry{})
	if err != nil {
		c.forgetLater()
	}
	c.engine.land(c.flight, nil, nil)
	return err
}

func (c *Claim) forgetLater() {
	token := c.token
	c.engine.repairs.add(repairKey{c.op.Key, true}, max(c.entry.TTL, repairFor), func() error {
		_, _, err := c.engine.outcomes.Swap(c.op.Key, token, Entry{})
		return err
	})
}

func (c *Claim) renew() (time.Duration, error) {
	_, swapped, err := c.engine.swap(c.op.Key, c.entry.Token, c.entry)
	if !swapped {
		return 0, err
	}
	return c.op.lease(), err
}

func (c *Claim) lost() {
	if c.isLost.CompareAndSwap(false, true) && c.op.OnLost != nil {
		c.op.OnLost(ErrLost)
	}
}

func (c *Claim) lapsed() {
	c.mu.Lock()
	first := c.watchdog.stop()
	c.closed = c.closed || first
	c.mu.Unlock()
	if !first {
		return
	}
	c.engine.land(c.flight, &Record{State: Unknown, Data: c.op.Data}, nil)
	if c.op.OnLost != nil {
		c.op.OnLost(ErrMaxHold)
	}
}
