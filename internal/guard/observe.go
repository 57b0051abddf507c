package guard

import (
	"context"
	"errors"
	"time"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/report"
)

// Waited is what an observed duplicate would have done first, under a rule that
// lets it wait.
const Waited policy.Outcome = "waited"

// observation follows a request that an observing rule would have guarded.
type observation struct {
	visit   report.Visit
	store   *Store // nil if the shadow has no part in it
	claimed bool   // belongs to the shadow's lane
}

// observe counts what would happen, and lets the request through.
func (req *request) observe(t ticket, unguardable error, app Application) error {
	rule := req.rule
	if unguardable != nil {
		rule.Host.Observed(wouldBe(unguardable))
		if req.lacksField {
			rule.Report.Missing(req.endpoint())
		}
		return req.pass(Observing, app)
	}

	o := &observation{}
	var caller digest.Sum
	waits := rule.Lock != nil && rule.Lock.Wait > 0
	if once, ok := t.(*onceTicket); ok {
		if waits = rule.Once.WaitFor(once.kind) > 0; once.kind == policy.ByPayload {
			caller = once.caller.Writer
		}
	}
	o.visit = rule.Report.Begin(rule.Name+" "+t.key(), caller)
	o.begin(rule, t, waits)

	req.observed, req.decision.Cause = o, Observing
	req.decide(policy.Passed)
	rule.Host.Count(&req.decision)
	return req.capture(req, t, app)
}

func wouldBe(diverted error) policy.Outcome {
	if refusal, ok := errors.AsType[*Refusal](diverted); ok {
		return refusal.Reason
	}
	switch {
	case diverted == nil:
		return policy.Ran
	case errors.As(diverted, new(*replay)):
		return policy.Replayed
	case errors.As(diverted, new(*pass)):
		return policy.Passed
	default:
		return policy.Unavailable
	}
}

func (o *observation) begin(rule *Rule, t ticket, waits bool) {
	store, err := rule.Host.Retain()
	if err != nil {
		rule.Host.Observed(policy.Unavailable)
		return
	}
	queued := time.Now()
	if store.Shadow.add(t.key(), true, func() {
		// After a stall, what the store holds now says little about then.
		outcome := policy.Unavailable
		if time.Since(queued) < time.Second {
			outcome = wouldBe(t.claim(context.Background(), &store.Shadow.store, false))
		}
		if o.claimed = outcome == policy.Ran; waits && (outcome == policy.Busy || outcome == policy.InProgress) {
			outcome = Waited
		}
		rule.Host.Observed(outcome)
	}) {
		o.store = store
		return
	}
	rule.Host.Release()
	rule.Host.Observed(policy.Unavailable)
}

func (o *observation) end(req *request, end *ending) {
	rule, t := req.rule, req.ticket
	if req.stoodDown {
		rule.Report.End(o.visit, nil, false)
	} else {
		endpoint := req.endpoint()
		rule.Report.End(o.visit, &endpoint, rule.Once != nil && len(rule.Keys) == 0)
	}
	if o.store == nil {
		return
	}
	if once, ok := t.(*onceTicket); ok {
		once.response.Edits, once.response.Body = nil, nil // an observed response is not stored
	}
	result := ending{result: end.result}
	o.store.Shadow.add(t.key(), false, func() {
		var linger time.Duration
		if o.claimed {
			linger, _ = t.settle(&result) // the engine retries
		}
		releaseAfter(rule.Host, linger)
	})
}
