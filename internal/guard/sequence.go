package guard

import (
	"slices"
	"time"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

// A caller's writes on one site form a sequence, and an operation that goes by
// its payload stops counting when another comes next: A, B, A is three writes.
// So every write under a once rule advances it, guarded or not, in every store
// that may remember an A.

// unclaimed stands in a sequence for a write that passes unguarded.
const unclaimed = "unguarded"

// sequences also has the caller as the rules without caller and ignore know it.
func (req *request) sequences(site []byte, writer digest.Sum) []string {
	sequences, once := []string{string(writer.AppendHex(append(site, '@')))}, req.rule.Once
	if once.Caller != nil || once.Ignore.AffectsCaller() {
		plain := req.defaultIdentity(once.isKeyHeader).Caller("").Writer
		sequences = slices.Compact(append(sequences, string(plain.AppendHex(append(site, '@')))))
	}
	return sequences
}

// follow is how long to know of a caller's latest write: longer than anything
// that must yield to it is remembered.
func (once *Once) follow() time.Duration { return 2*policy.Undelivered + once.Window }

// advance is called when it is certain that no other rule takes over. Until
// then, this rule's name for the write would pass for a different one.
func (t *onceTicket) advance() {
	if t.advanced {
		return
	}
	if t.advanced = true; t.once.MayStandDown && !t.req.rule.Observe {
		t.req.advanceHere(t.name, t.sequences)
	}
	t.req.advanceElsewhere(t.name, t.sequences)
}

// unguardedWrite returns the function that advances the sequences of a request
// that passes.
func (req *request) unguardedWrite() (advance func()) {
	id, err := req.identify()
	if err != nil {
		id = req.defaultIdentity(req.ignores)
	}
	sequences := req.sequences(keytemplate.AppendValue(nil, req.site(), false), id.Caller("").Writer)
	return func() {
		if req.stoodDown {
			return
		}
		if !req.rule.Observe {
			req.advanceHere(unclaimed, sequences)
		}
		req.advanceElsewhere(unclaimed, sequences)
	}
}

func (req *request) advanceHere(key string, sequences []string) {
	var err error
	if req.store == nil {
		req.store, err = req.rule.Host.Retain()
	}
	if err == nil {
		err = req.store.Engine.Advance(&lockengine.Operation{Key: key, Sequences: sequences, Follow: req.rule.Once.follow()})
	}
	if err != nil {
		req.rule.Host.StoreFailed(err)
	}
}

// advanceElsewhere neither waits for another rule's store nor adds to it: with
// no Follow, only a sequence that is there changes.
func (req *request) advanceElsewhere(key string, sequences []string) {
	for _, host := range req.rule.Once.Elsewhere {
		store, err := host.Retain()
		if err != nil {
			continue // its own rules refuse
		}
		if !store.Shadow.add(sequences[0], true, func() {
			defer host.Release()
			if err := store.Engine.Advance(&lockengine.Operation{Key: key, Sequences: sequences}); err != nil {
				host.StoreFailed(err)
			}
		}) {
			host.Release()
		}
	}
}
