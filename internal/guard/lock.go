package guard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

// MaxKeys is the most keys that one request may take under one rule.
const MaxKeys = 100

type lockTicket struct {
	req      *request
	keys     []string
	label    string // all the keys
	cooldown time.Duration
	scope    string
	lease    *lockengine.Lease // nil if outer rules hold every key
	oneKey   [1]string
}

func newLockTicket(req *request) (ticket, error) {
	t := &lockTicket{req: req, cooldown: req.rule.Lock.Cooldown}
	t.keys = t.oneKey[:0]
	var missing error
	for _, template := range req.rule.Keys {
		var err error
		if t.keys, err = template.AppendKeys(t.keys, req); err == nil {
			continue
		}
		// A request that may lack a key still takes those that it has.
		if _, may := req.mayLackFields(); !may || !errors.Is(err, keytemplate.ErrMissing) {
			return nil, err
		}
		missing = err
	}
	slices.Sort(t.keys)
	switch t.keys = slices.Compact(t.keys); {
	case len(t.keys) == 0:
		return nil, missing
	case len(t.keys) > MaxKeys:
		return nil, fmt.Errorf("the request needs %d locks, and the limit is %d", len(t.keys), MaxKeys)
	}
	t.label = strings.Join(t.keys, " ")
	return t, nil
}

func (t *lockTicket) key() string { return t.label }

func (t *lockTicket) claim(ctx context.Context, store *Store, patient bool) (err error) {
	rule, keys := t.req.rule, t.keys
	options := lockengine.LockOptions{Terms: t.req.terms(t.label, 0), Queue: rule.Lock.Queue, Label: rule.Name}
	if patient {
		options.Wait, t.scope = rule.Lock.Wait, store.Scope
		t.keys = slices.DeleteFunc(keys, t.heldByOuterRule)
		keys = t.keys
	} else {
		keys = shadowKeys(rule, keys...)
	}
	if len(keys) == 0 {
		return nil
	}
	if t.lease, err = store.Engine.Acquire(ctx, options, keys...); errors.Is(err, lockengine.ErrBusy) {
		return rule.Lock.Busy
	}
	return err
}

// heldByOuterRule keeps a request from blocking on itself. The outer rule takes
// on this one's cooldown.
func (t *lockTicket) heldByOuterRule(key string) bool {
	for _, outer := range t.req.locks {
		if outer.scope == t.scope && slices.Contains(outer.keys, key) {
			outer.cooldown = max(outer.cooldown, t.cooldown)
			return true
		}
	}
	return false
}

func (t *lockTicket) begin() {
	if !t.req.rule.Observe {
		t.req.locks = append(t.req.locks, t)
	}
}

func (t *lockTicket) onHeader(int, http.Header) {}
func (t *lockTicket) keep() (int, bool)         { return 0, false }
func (t *lockTicket) judge(*ending)             {}
func (t *lockTicket) undelivered()              {}

func (t *lockTicket) settle(end *ending) (hold time.Duration, err error) {
	t.scope = "" // error routes may come by these keys again
	switch {
	case t.lease == nil:
		return 0, nil
	case end.result == policy.Uncertain:
		hold = max(t.cooldown, t.req.rule.Lease)
	case end.result != policy.Unreached:
		hold = t.cooldown
	}
	return hold, t.lease.ReleaseAfter(hold)
}
