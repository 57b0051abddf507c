package guard

import (
	"time"

	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

// replay says that a duplicate may have the first response.
type replay struct {
	ticket *onceTicket
	found  *lockengine.Record
	first  record
}

func (*replay) Error() string { return "the first response is replayed" }

func (p *replay) send(req *request) error {
	t := p.ticket
	response, err := p.first.response.For(req.r.Header, time.Since(p.found.Ended) < policy.CookieLife)
	if err != nil {
		return req.refuse(duplicates[p.first.Withheld()])
	}
	if req.client.Err() != nil {
		return req.abandon()
	}

	// The record is changed first, so that only one anonymous client gets the
	// response, and so that the window starts before the client can act on it.
	var taken *lockengine.Record
	left := p.found.Remembered()
	if t.caller.Anonymous || t.kind == policy.ByPayload && !p.first.Received {
		life := left
		if t.kind == policy.ByPayload {
			life = min(left, t.once.Window)
		}
		if taken, err = p.amend(p.found, true, life); err != nil {
			req.rule.Host.StoreFailed(err)
		}
		if t.caller.Anonymous && taken == nil {
			return req.refuse(duplicates[p.first.Withheld()])
		}
	}
	req.answer(policy.Replayed)
	if response.Send(req.w) != nil && taken != nil {
		_, _ = p.amend(taken, false, left) // if it fails, the shorter life stands
	}
	return nil
}

func (p *replay) amend(found *lockengine.Record, received bool, life time.Duration) (*lockengine.Record, error) {
	p.first.Seen, p.first.Received = true, received
	return p.ticket.engine.Amend(found, p.first.encode(), life)
}
