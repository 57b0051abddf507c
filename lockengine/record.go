package lockengine

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/idemlock/idemlock/internal/wire"
)

// State is how far an operation has come.
type State int

// The states of an operation.
const (
	Running State = iota // its holder is renewing the claim
	Settled              // its holder recorded an outcome
	Unknown              // its holder stopped renewing and recorded nothing
)

// Outcome is what the holder of a claim leaves for duplicates.
type Outcome struct {
	Data []byte

	// Brief, if set, takes the place of Data when a failed write is retried, so
	// that an outcome too large for the store's time-out cannot block the store.
	Brief []byte

	// Remember is how long later calls of Begin get Data. Calls that are
	// already waiting get it even if Remember is zero.
	Remember time.Duration

	// Yield ends Remember early, once a different operation has begun in one of
	// this operation's sequences.
	Yield bool
}

// Record is an operation as a duplicate finds it. Several may share one, so it
// must not be changed.
type Record struct {
	State State

	// Data is the Outcome's once settled, and the Operation's until then.
	Data []byte

	// Ended is when the operation was settled, by this process's clock. It may
	// be early by a round trip, never late.
	Ended time.Time

	key       string
	token     string
	until     time.Time // when the lease or Remember ends
	sequences []string  // set if the outcome yields
	amended   atomic.Bool
}

// Remembered returns how much of the outcome's Remember is left.
func (r *Record) Remembered() time.Duration { return max(time.Until(r.until), 0) }

// recordVersion is the first field of every stored record. The others are the
// state, the entry's whole life, how much of it counts, the outcome's age when
// written, the sequences and the data.
//
// Times are in milliseconds and relative. The age of an entry is its whole life
// less what the store says is left, so gateways need not agree on the time.
const recordVersion = 1

// linger is how long a settled record stays for waiters on other gateways.
const linger = 5 * time.Second

// encode returns the entry for r, which counts for counts and is kept for life.
func (r *Record) encode(counts, life time.Duration) Entry {
	var age time.Duration
	if r.State == Settled {
		age = time.Since(r.Ended)
	}
	life = max(life.Truncate(time.Millisecond), time.Millisecond)
	b := make([]byte, 0, 32+96*len(r.sequences)+len(r.Data))
	b = wire.AppendInt(b, recordVersion)
	b = wire.AppendInt(b, r.State)
	b = wire.AppendInt(b, life.Milliseconds())
	b = wire.AppendInt(b, counts.Milliseconds())
	b = wire.AppendInt(b, age.Milliseconds())
	b = wire.AppendTexts(b, r.sequences)
	return Entry{Token: r.token, Data: append(b, r.Data...), TTL: life}
}

// decodeRecord reads an entry that the store returned to a call made at asked.
// It returns nil for no entry.
func decodeRecord(key string, entry Entry, asked time.Time) (*Record, error) {
	if entry.Token == "" {
		return nil, nil
	}
	in := wire.Reader{Rest: entry.Data}
	if version := in.Int(); version != recordVersion && in.Err == nil {
		return nil, fmt.Errorf("the outcome of %s has format version %d, and this release reads %d", key, version, recordVersion)
	}
	millis := func() time.Duration { return time.Duration(in.Int()) * time.Millisecond }
	r := &Record{key: key, token: entry.Token, State: State(in.Int())}
	life, counts, age := millis(), millis(), millis()
	r.sequences = in.Texts()
	r.Data = in.Rest
	if in.Err != nil || r.State > Settled {
		return nil, fmt.Errorf("the outcome of %s: %w", key, wire.ErrDamaged)
	}
	// Stores count in whole milliseconds, hence the one more.
	written := asked.Add(entry.TTL - life - time.Millisecond)
	r.until = written.Add(counts)
	if r.State == Settled {
		r.Ended = written.Add(-age)
	} else if life-entry.TTL >= counts {
		r.State = Unknown
	}
	return r, nil
}
