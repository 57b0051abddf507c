package lockengine

import (
	"context"
	"errors"
	"time"
)

// Operation is a piece of work that must run once.
type Operation struct {
	Key string
	Terms

	// Data is what duplicates see until the operation is settled.
	Data []byte

	// Unknown is how long, past its lease, an operation whose holder died keeps
	// duplicates from running.
	Unknown time.Duration

	// Sequences name the series that the operation belongs to, such as the
	// writes of one user. See Outcome.Yield.
	Sequences []string

	// Follow is how long to keep track of what begins next in Sequences. It must
	// cover the Remember of the outcomes that yield.
	Follow time.Duration

	// AdvanceLater leaves it to the holder of the claim to call Advance.
	AdvanceLater bool
}

// Begin claims an operation. It returns a claim, which the caller must settle
// or forget, or else the record of the earlier attempt. That record is Running
// only if it still was when Wait ended.
func (e *Engine) Begin(ctx context.Context, op Operation) (*Claim, *Record, error) {
	if e.outcomes == nil {
		return nil, nil, ErrNoOutcomes
	}
	arrived := time.Now()
	for stale := ""; ; {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		f, leads := e.joinFlight(op.Key)
		if leads {
			if claim := e.lead(f, &op, stale); claim != nil {
				return claim, nil, nil
			}
		}
		record, err := e.follow(ctx, f, arrived.Add(op.Wait))
		if err != nil {
			return nil, nil, err
		}
		if stale = ""; record == nil {
			continue
		}
		if counts, err := e.counts(record, arrived); err != nil {
			return nil, nil, err
		} else if counts {
			return nil, record, nil
		}
		stale = record.token
	}
}

// lead tries to claim the operation in place of the entry whose token is stale.
// If it cannot, it tells the flight why.
func (e *Engine) lead(f *flight, op *Operation, stale string) *Claim {
	if err := e.repairs.finish(repairKey{op.Key, true}); err != nil {
		e.land(f, nil, err)
		return nil
	}
	c := newClaim(e, f, op)
	start, entry := time.Now(), c.entry
	if !op.AdvanceLater {
		entry.Marks = op.marks()
	}
	current, swapped, err := e.swap(op.Key, stale, entry)
	if err == nil && !swapped {
		e.found(f, current, start)
		return nil
	}
	if err != nil {
		if swapped || !errors.Is(err, ErrNotApplied) {
			c.forgetLater()
		}
		e.land(f, nil, err)
		return nil
	}
	c.watchdog.start(&e.nursery, c, start, op.lease(), op.MaxHold)
	e.mu.Lock()
	defer e.mu.Unlock()
	f.claim = c
	f.setRunning(&c.running)
	return c
}

func sequenceKey(sequence string) string { return "after|" + sequence }

func (op *Operation) marks() []Mark {
	marks := make([]Mark, len(op.Sequences))
	for i, sequence := range op.Sequences {
		marks[i] = Mark{Key: sequenceKey(sequence), Token: op.Key, TTL: op.Follow}
	}
	return marks
}

// Advance records that an operation has begun without claiming it, so that the
// others in its sequences yield. Begin does this itself.
func (e *Engine) Advance(op *Operation) error {
	if e.outcomes == nil {
		return ErrNoOutcomes
	}
	for _, mark := range op.marks() {
		start := time.Now()
		if err := e.called(start, e.outcomes.Mark(mark)); err != nil {
			return err
		}
	}
	return nil
}

// counts reports whether a call that arrived then is a duplicate of record.
func (e *Engine) counts(record *Record, arrived time.Time) (bool, error) {
	if record.State != Settled || !arrived.After(record.Ended) {
		return true, nil
	}
	if !arrived.Before(record.until) {
		return false, nil
	}
	for _, sequence := range record.sequences {
		latest, err := e.get(sequenceKey(sequence), false)
		if err != nil || (latest.Token != "" && latest.Token != record.key) {
			return false, err
		}
	}
	return true, nil
}

// Amend replaces a settled record's data and how long it is remembered from now.
// Of all who amend the same record, on any gateway, at most one gets the new
// record. The others get nil.
func (e *Engine) Amend(record *Record, data []byte, remember time.Duration) (*Record, error) {
	if record.State != Settled || !record.amended.CompareAndSwap(false, true) {
		return nil, nil
	}
	next := &Record{State: Settled, Data: data, Ended: record.Ended, until: time.Now().Add(remember),
		key: record.key, token: entryToken(), sequences: record.sequences}
	if _, swapped, err := e.swap(record.key, record.token, next.encode(remember, max(remember, linger))); !swapped {
		return nil, err
	}
	return next, nil
}

func (e *Engine) swap(key, old string, next Entry) (Entry, bool, error) {
	start := time.Now()
	current, swapped, err := e.outcomes.Swap(key, old, next)
	return current, swapped, e.called(start, err)
}

func (e *Engine) get(key string, watch bool) (Entry, error) {
	start := time.Now()
	entry, err := e.outcomes.Get(key, watch)
	return entry, e.called(start, err)
}
