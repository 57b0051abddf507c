package caddymodule

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/policy"
)

// host is Caddy as one rule sees it.
type host struct {
	*meter
	rule *Rule
}

func newHost(rule *Rule) *host {
	return &host{meter: newMeter(rule.app, rule.guard, rule.store.pooled.name), rule: rule}
}

func (h *host) Retain() (*guard.Store, error) {
	pooled, err := h.rule.store.retain()
	if err != nil {
		return nil, err
	}
	return pooled.open(), nil
}

func (h *host) Release() { h.rule.store.release() }

func replacer(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

func (*host) Original(r *http.Request) *url.URL { return originalURL(r) }

func (*host) Placeholder(r *http.Request, name string) string {
	value, _ := replacer(r).GetString(name)
	return value
}

func (h *host) Client(r *http.Request) (address, user string) {
	address, _ = caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	return address, h.Placeholder(r, "http.auth.user.id")
}

// reverse_proxy sets these when it gets a response, and when it returns.
const (
	proxyStatus  = "http.reverse_proxy.status_code"
	proxyRetries = "http.reverse_proxy.retries"
)

// Forwarding drops what forward_auth has left, which is not the application's.
func (*host) Forwarding(r *http.Request) { replacer(r).Delete(proxyStatus) }

func (*host) Upstream(r *http.Request, err error) guard.Upstream {
	status, answered := replacer(r).Get(proxyStatus)
	retries, proxied := replacer(r).Get(proxyRetries)
	switch {
	case status == http.StatusSwitchingProtocols:
		return guard.Upgraded
	case answered:
		return guard.Sent
	case !proxied:
		return guard.NotProxied
	case retries == 0 && neverConnected(err):
		return guard.NotSent
	default:
		return guard.Sent
	}
}

func neverConnected(err error) bool {
	failure, ok := errors.AsType[caddyhttp.HandlerError](err)
	// Caddy does not export the second error.
	return errors.As(err, new(reverseproxy.DialError)) || ok && failure.Err != nil && failure.Err.Error() == "no upstreams available"
}

func (h *host) Refuse(w http.ResponseWriter, r *http.Request, refusal *guard.Refusal) error {
	routes := h.rule.On[string(refusal.Reason)]
	if len(routes) == 0 {
		refusal.Write(w, r)
		return nil
	}
	builtIn := caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		refusal.Write(w, r)
		return nil
	})
	// As in handle_errors, this gives respond its default status.
	r = (*caddyhttp.HTTPErrorConfig)(nil).WithError(r, caddyhttp.HandlerError{StatusCode: refusal.Status, Err: refusal})
	return routes.Compile(builtIn).ServeHTTP(w, r)
}

func (h *host) Annotate(r *http.Request, d *guard.Decision) {
	ctx, repl, name, outcome := r.Context(), replacer(r), h.rule.guard.Name, string(d.Outcome)
	repl.Set("idemlock.key", d.Key)
	if d.Outcome == policy.Ran {
		repl.Set("idemlock.outcome", string(policy.Ran)) // a constant needs no allocation
	} else {
		repl.Set("idemlock.outcome", outcome)
	}
	if server := h.rule.server; server != nil && server.Logs != nil {
		ctx.Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.Dict(appName,
			zap.String("rule", name), zap.String("outcome", outcome), zap.String("key", d.Key), zap.Duration("wait", d.WaitedInAll)))
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(attribute.String("idemlock.rule", name), attribute.String("idemlock.outcome", outcome),
			attribute.Float64("idemlock.wait", d.WaitedInAll.Seconds()))
	}
}

var _ guard.Host = (*host)(nil)
