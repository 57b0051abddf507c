package guard

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/idemlock/idemlock/internal/capture"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

const (
	// maxJudged is how much of a response's body a success block is sure to see.
	maxJudged = 1 << 20

	// maxRetried is the largest response that is offered again to a store that
	// failed to take it. Its size may be the cause.
	maxRetried = 256 << 10
)

type onceTicket struct {
	operation
	req  *request
	once *Once

	engine *lockengine.Engine
	own    *lockengine.Claim
	// alias is the same operation, as the caller would name it with the cookies
	// that the response sets.
	alias *lockengine.Claim

	before      http.Header // as outer handlers left it
	headMatches bool
	advanced    bool
	record
}

func newOnceTicket(req *request) (ticket, error) {
	op, err := req.operation()
	if err != nil {
		return nil, err
	}
	t := &onceTicket{operation: op, req: req, once: req.rule.Once}
	t.Attempt = policy.Attempt{Payload: op.payload, Caller: op.caller.Proof, Successor: op.caller.Proof}
	return t, nil
}

func (t *onceTicket) key() string { return t.name }

// toBegin describes op, which is this ticket's or its alias, to the engine.
func (t *onceTicket) toBegin(op *operation) lockengine.Operation {
	// This is what duplicates find if the gateway dies.
	running := record{Attempt: policy.Attempt{Payload: op.payload, Caller: op.caller.Proof, Successor: op.caller.Proof, Result: policy.Uncertain}}
	return lockengine.Operation{
		Key: op.name, Terms: t.req.terms(op.name, 0), Data: running.encode(),
		Unknown: t.once.PastLease(op.kind), Sequences: op.sequences, Follow: t.once.follow(),
	}
}

func (t *onceTicket) claim(ctx context.Context, store *Store, patient bool) error {
	op := t.toBegin(&t.operation)
	if patient {
		op.Wait, op.AdvanceLater = t.once.WaitFor(t.kind), t.once.MayStandDown
	} else {
		op.Key, op.Sequences = shadowKeys(t.req.rule, op.Key)[0], shadowKeys(nil, op.Sequences...)
	}
	claim, found, err := store.Engine.Begin(ctx, op)
	if t.engine, t.own = store.Engine, claim; found == nil {
		return err
	}
	first, err := decodeRecord(found.Data)
	if err != nil {
		return err
	}
	first.Running = found.State == lockengine.Running
	if outcome := t.once.Judge(t.kind, &first.Attempt, time.Since(found.Ended), &t.caller, t.payload); outcome != policy.Replayed {
		return duplicates[outcome]
	}
	return &replay{ticket: t, found: found, first: first}
}

func (t *onceTicket) begin() {
	if t.before = maps.Clone(t.req.w.Header()); !t.once.MayStandDown {
		t.advance()
	}
}

func (t *onceTicket) keep() (size int, exclusive bool) {
	enforcing := !t.req.rule.Observe
	if t.once.Replay && enforcing {
		size = t.once.MaxResponse
	}
	if t.once.Success.NeedsBody() {
		size = max(size, maxJudged)
	}
	return size, t.caller.Anonymous && enforcing
}

func (t *onceTicket) onHeader(status int, header http.Header) {
	t.advance()
	t.response = capture.Stored{Status: status, Edits: capture.Edits(t.before, header)}
	t.headMatches = t.once.Success.MatchesHead(status, header)
	if cookies := header["Set-Cookie"]; len(cookies) > 0 && t.once.Window > 0 && !t.req.rule.Observe {
		t.claimAlias(cookies)
	}
}

// claimAlias runs before the cookies can reach the client.
func (t *onceTicket) claimAlias(setCookies []string) {
	req, op := t.req, t.operation
	successor, ok := req.identity.After(setCookies, req.url().EscapedPath(), time.Now(), req.ignores)
	if !ok || req.name(&op, &successor) != nil {
		return
	}
	if t.Successor = op.caller.Proof; op.name == t.name {
		return
	}
	alias := t.toBegin(&op)
	alias.Unknown, alias.OnLost = min(alias.Unknown, t.once.Window), nil
	var err error
	if t.alias, _, err = t.engine.Begin(context.Background(), alias); err != nil {
		req.rule.Host.StoreFailed(err)
	}
}

func (t *onceTicket) judge(end *ending) {
	t.advance()
	t.response.Body, t.Seen, t.Received = end.Body, end.Seen, end.Connected
	if end.result == policy.Succeeded && end.Status != 0 {
		end.result = t.narrow(int64(len(end.Body)) == end.Size)
	}
	t.Result = end.result
	t.HasResponse = t.once.Replay && end.Status != 0 && end.result != policy.Uncertain && end.Size <= int64(t.once.MaxResponse)
}

// narrow applies the success block to a 2xx or 3xx.
func (t *onceTicket) narrow(whole bool) policy.Result {
	if !t.headMatches {
		return policy.Declined
	} else if !t.once.Success.NeedsBody() {
		return policy.Succeeded
	}
	var text []byte
	plain, err := t.response.Plain()
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(plain, int64(max(t.once.MaxResponse, maxJudged))+1))
		err = errors.Join(err, plain.Close())
	}
	switch {
	case t.once.Success.MatchesBody(text):
		return policy.Succeeded
	case whole && err == nil && len(text) <= max(t.once.MaxResponse, maxJudged):
		return policy.Declined
	default:
		return policy.Failed // what could not be read may have said that it succeeded
	}
}

func (t *onceTicket) settle(end *ending) (time.Duration, error) {
	t.Result = end.result
	life, remembered := t.once.Keep(t.kind, t.Result, t.response.Status, t.Received)
	var err error
	if t.alias != nil {
		// Whoever has the cookies has seen the response.
		alias := t.record
		alias.Caller, alias.Seen, alias.Received = t.Successor, true, true
		err = t.write(t.alias, &alias, min(life, t.once.Window), remembered)
	}
	return 0, errors.Join(t.write(t.own, &t.record, life, remembered), err)
}

func (t *onceTicket) write(claim *lockengine.Claim, r *record, life time.Duration, remembered bool) error {
	if !remembered {
		return claim.Forget()
	}
	outcome := lockengine.Outcome{Data: r.encode(), Remember: life, Yield: t.kind == policy.ByPayload}
	if len(outcome.Data) > maxRetried {
		brief := record{Attempt: r.Attempt}
		brief.HasResponse = false
		outcome.Brief = brief.encode()
	}
	return claim.Settle(outcome)
}

func (t *onceTicket) undelivered() {
	if life, remembered := t.once.Keep(t.kind, t.Result, t.response.Status, false); remembered && t.kind == policy.ByPayload {
		t.Received = false
		_ = t.write(t.own, &t.record, life, true) // if it fails, the shorter life stands
	}
}
