// Package guard is the request path of both directives: read the body, build
// the key, claim, run the application, settle, answer.
package guard

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/idemlock/idemlock/internal/policy"
)

// Application is whatever comes after a rule.
type Application interface {
	ServeHTTP(http.ResponseWriter, *http.Request) error
}

// ticket is one request's dealings with the store, under either directive.
type ticket interface {
	key() string
	// claim returns nil if the application is to run, and otherwise a *Refusal,
	// a *replay or the store's error. Only a patient claim waits. It must not
	// touch the request, which under observe may have ended.
	claim(ctx context.Context, store *Store, patient bool) error
	// begin is called just before the application runs.
	begin()
	onHeader(status int, header http.Header)
	// keep is how much of the response's body judge and settle need.
	keep() (size int, exclusive bool)
	// judge refines a result, while the response is still at hand.
	judge(*ending)
	// settle returns how much longer it will need the store.
	settle(*ending) (time.Duration, error)
	// undelivered is called if the client did not get what settle was told it would.
	undelivered()
}

// Serve guards one request.
func (rule *Rule) Serve(w http.ResponseWriter, r *http.Request, app Application) error {
	if !rule.takesMethod(r.Method) {
		return app.ServeHTTP(w, r)
	}
	req := newRequest(rule, w, r)
	defer req.close()

	t, err := req.prepare()
	switch {
	case req.explanations != nil:
		req.explain(t, err)
		return app.ServeHTTP(w, req.forward(req))
	case errors.Is(err, errNotSelected):
		return app.ServeHTTP(w, req.forward(req))
	case rule.Observe:
		return req.observe(t, err, app)
	case err != nil:
		return req.divert(err, app)
	}

	if req.store, err = rule.Host.Retain(); err == nil {
		start := time.Now()
		err = t.claim(req.client, req.store, true)
		req.decision.Waited = time.Since(start)
		req.waited += req.decision.Waited
	}
	if err != nil {
		return req.divert(err, app)
	}
	return req.run(t, app)
}

// prepare reads what the rule needs of the request, and builds its ticket.
func (req *request) prepare() (t ticket, err error) {
	rule := req.rule
	selected, err := req.choose()
	if err == nil && !selected {
		return nil, errNotSelected
	} else if err != nil {
		return nil, req.unguardable(err)
	}
	// A request that lacks its key passes or is refused without its body being read.
	if rule.Lock != nil {
		t, err = newLockTicket(req)
	} else {
		t, err = newOnceTicket(req)
	}
	if err == nil {
		_, err = req.Body()
	}
	if err != nil {
		return nil, req.unguardable(err)
	}
	req.decision.Key = t.key()
	return t, nil
}

// divert deals with a request that got no claim.
func (req *request) divert(cause error, app Application) error {
	rule := req.rule
	switch cause := cause.(type) { //nolint:errorlint // these are never wrapped
	case *replay:
		return cause.send(req)
	case *Refusal:
		return req.refuse(cause)
	case *pass:
		return req.pass(cause.cause, app)
	}
	if req.client.Err() != nil && errors.Is(cause, req.client.Err()) {
		return req.abandon()
	}
	rule.Host.StoreFailed(cause)
	if rule.PassStoreError {
		return req.pass(StoreError, app)
	}
	return req.refuse(unavailable)
}

// pass lets a request through unguarded.
func (req *request) pass(cause Cause, app Application) error {
	req.decision.Cause = cause
	req.decide(policy.Passed)
	req.rule.Host.Count(&req.decision)
	if once := req.rule.Once; once != nil && cause != StoreError && !isSafe(req.r.Method) {
		if advance := req.unguardedWrite(); once.MayStandDown {
			defer advance()
		} else {
			advance()
		}
	}
	return app.ServeHTTP(req.w, req.forward(req))
}

func (req *request) decide(outcome policy.Outcome) {
	req.decision.Outcome, req.decision.WaitedInAll = outcome, req.waited
	req.rule.Host.Annotate(req.r, &req.decision)
}

// answer notes that the rule answers in the application's place.
func (req *request) answer(outcome policy.Outcome) {
	req.answered, req.reported = outcome, true
	req.decide(outcome)
	req.rule.Host.Count(&req.decision)
	if outcome.StopsDuplicate() {
		req.rule.Report.Stopped(req.endpoint())
	}
}
