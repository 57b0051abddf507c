package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
)

// Explanation is what a rule whose matcher and methods fit would do with a request.
type Explanation struct {
	Rule      string `json:"rule"`
	Directive string `json:"directive"`
	Observe   bool   `json:"observe,omitempty"`
	Applies   bool   `json:"applies"`
	Verdict   string `json:"verdict"`

	Key   string             `json:"key,omitempty"`
	Parts []keytemplate.Part `json:"parts,omitempty"`

	Operation string   `json:"operation,omitempty"`
	Caller    []string `json:"caller,omitempty"` // the names of what identifies it
	Anonymous bool     `json:"anonymous,omitempty"`
}

// Explain returns a context in which rules claim nothing, and append to list
// what they would do.
func Explain(ctx context.Context, list *[]*Explanation) context.Context {
	return context.WithValue(ctx, sharedKey{}, &shared{client: ctx, explanations: list})
}

const notApplied = "does not apply: only, skip or a more specific once rule leaves it out"

func (req *request) explain(t ticket, diverted error) {
	rule := req.rule
	e := &Explanation{Rule: rule.Name, Directive: "lock", Observe: rule.Observe, Key: req.decision.Key, Verdict: "is guarded"}
	req.explanation, *req.explanations = e, append(*req.explanations, e)
	if rule.Once != nil {
		e.Directive = "once"
	}
	if e.Applies = !errors.Is(diverted, errNotSelected); !e.Applies {
		e.Verdict = notApplied
		return
	}
	if refusal, ok := errors.AsType[*Refusal](diverted); ok {
		e.Verdict = fmt.Sprintf("is refused with %d %s: %s", refusal.Status, refusal.Reason, refusal.Detail)
	} else if diverted != nil {
		e.Verdict = diverted.Error()
	}
	for _, template := range rule.Keys {
		e.Parts = append(e.Parts, template.Parts(req)...)
	}
	if once, ok := t.(*onceTicket); ok {
		e.Operation, e.Anonymous = once.kind.String(), once.caller.Anonymous
		e.Caller = describeCaller(req.identity, &once.caller)
	} else if req.identity != nil {
		caller := req.identity.Caller("")
		e.Caller = describeCaller(req.identity, &caller)
	}
}

func describeCaller(id *policy.Identity, caller *policy.Caller) (names []string) {
	if id.Explicit {
		return []string{"the rule's caller template"}
	}
	for _, c := range id.Credentials {
		if c.Source == policy.FromServer {
			names = append(names, c.Name)
		} else {
			names = append(names, string(c.Source)+" "+c.Name)
		}
	}
	if caller.Proof == caller.Writer {
		names = append(names, "address "+id.Address, "User-Agent")
	}
	return slices.Compact(names)
}
