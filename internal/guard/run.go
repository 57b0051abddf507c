package guard

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idemlock/idemlock/internal/capture"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

// running is the part of a request that is used while the application runs.
type running struct {
	ticket    ticket
	writer    capture.Writer
	started   time.Time
	cancel    atomic.Value // of context.CancelCauseFunc
	sends     *sendWatch   // set for a request without a body
	settled   bool
	stoodDown bool // a more specific rule took over
	untyped   bool // the response has no header that PHP always sends
	observed  *observation
}

// ending is how a run of the application ended.
type ending struct {
	capture.Response
	result policy.Result
}

// run runs the application to its end, whatever the client does, and settles
// the claim before the client has the whole response.
func (req *request) run(t ticket, app Application) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(req))
	defer cancel(nil)
	req.cancel.Store(cancel)
	if req.body.Size() == 0 {
		req.sends = &sendWatch{cancel: cancel}
		ctx = req.sends.watch(ctx)
	}
	req.decide(policy.Ran)
	return req.capture(ctx, t, app)
}

func (req *request) capture(ctx context.Context, t ticket, app Application) (err error) {
	req.ticket, req.started = t, time.Now()
	t.begin()
	keep, exclusive := t.keep()
	req.writer.Init(req.w, capture.Options{
		Client: req.client, Head: req.r.Method == http.MethodHead, Keep: keep, Exclusive: exclusive, Listener: req,
	})
	r := req.forward(ctx)
	req.rule.Host.Forwarding(r)

	// A proxy panics when a response is cut short. That goes on to the server.
	err = http.ErrAbortHandler
	defer func() {
		end := ending{Response: req.writer.End()}
		end.result = req.resultOf(&end.Response, err)
		req.settle(&end)
		if delivered := req.writer.Finish(); !delivered && end.Connected && req.observed == nil {
			t.undelivered()
		}
	}()
	return app.ServeHTTP(&req.writer, r)
}

// OnHeader implements capture.Listener.
func (req *request) OnHeader(status int, header http.Header) (direct bool) {
	if !req.settled {
		req.ticket.onHeader(status, header)
	}
	contentType := header["Content-Type"]
	req.untyped = len(contentType) == 0 && header["Date"] == nil && header["Content-Length"] == nil
	switch {
	case status == http.StatusSwitchingProtocols || isTunnel(req.r) && req.rule.Host.Upstream(req.r, nil) == Upgraded:
		req.settle(&ending{result: policy.Succeeded, Response: capture.Response{Seen: true, Connected: true}})
	case len(contentType) == 0 || !strings.HasPrefix(contentType[0], "text/event-stream"):
		return req.observed != nil
	}
	req.followClient()
	return true
}

// followClient lets the request end with its client after all.
func (req *request) followClient() {
	if cancel, ok := req.cancel.Load().(context.CancelCauseFunc); ok {
		context.AfterFunc(req.client, func() { cancel(context.Canceled) })
	}
}

func (req *request) terms(key string, wait time.Duration) lockengine.Terms {
	terms := lockengine.Terms{Lease: req.rule.Lease, MaxHold: req.rule.MaxHold, Wait: wait}
	if !req.rule.Observe {
		terms.OnLost = func(reason error) {
			req.rule.Host.LeaseLost(key, reason)
			if errors.Is(reason, lockengine.ErrMaxHold) {
				req.followClient()
			}
		}
	}
	return terms
}

// resultOf takes the application to be running still, unless it can tell otherwise.
func (req *request) resultOf(response *capture.Response, err error) policy.Result {
	switch {
	case req.answered != "":
		return policy.Unreached
	case req.observed != nil && req.client.Err() != nil:
		return policy.Succeeded // under a rule it would have run to its end
	case response.Status == 0 && !errors.Is(err, http.ErrAbortHandler):
		if req.rule.Host.Upstream(req.r, err) < Sent && !req.sends.sentAny() {
			return policy.Unreached
		}
		return policy.Uncertain
	case err != nil || response.Cut || response.Status == capture.StatusClientLeft:
		return policy.Uncertain
	case response.Status == http.StatusOK && response.Size == 0 && req.untyped && req.rule.Host.Upstream(req.r, nil) == Sent:
		return policy.Uncertain // FastCGI turns the death of a worker into this
	case response.Status/100 == 3 && req.redirectedOnTheWay():
		return policy.Unreached
	}
	return policy.ResultOf(response.Status)
}

// redirectedOnTheWay tells the application's redirect from one that the server
// makes itself, as for a missing slash, or takes from an authentication service,
// which is not sent the body.
func (req *request) redirectedOnTheWay() bool {
	if req.rule.Host.Upstream(req.r, nil) == NotProxied {
		return req.untyped
	}
	return req.spooled != nil && req.spooled.Size() > 0 && !req.reader.read.Load()
}

func (req *request) settle(end *ending) {
	if req.settled {
		return
	}
	req.settled = true
	if !req.stoodDown {
		req.ticket.judge(end)
	}
	if req.observed != nil {
		req.observed.end(req, end)
		return
	}
	var err error
	if req.linger, err = req.ticket.settle(end); err != nil && !errors.Is(err, lockengine.ErrLost) {
		req.rule.Host.StoreFailed(err)
		req.linger = max(req.linger, req.rule.Lease) // for the retries
	}
	if req.stoodDown {
		return
	}
	req.decision.Held, req.decision.Uncertain = time.Since(req.started), end.result == policy.Uncertain
	req.decision.Repeated = req.reported
	req.reported = true
	if req.answered != "" {
		req.decision.Outcome = req.answered
	} else if req.rule.Once != nil && len(req.locks) > 0 {
		req.decide(policy.Ran) // the log gets the key that can be forgotten
	}
	req.rule.Host.Count(&req.decision)
}

// standDown gives up the claim of a once rule, if it has one, for a more specific rule's.
func (req *request) standDown() {
	if req.stoodDown = true; req.ticket != nil {
		req.settle(&ending{result: policy.Unreached})
	} else if e := req.explanation; e != nil {
		*e = Explanation{Rule: e.Rule, Directive: e.Directive, Observe: e.Observe, Verdict: notApplied}
	}
}
