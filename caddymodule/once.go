package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/payload"
	"github.com/idemlock/idemlock/internal/policy"
)

func init() { caddy.RegisterModule(new(Once)) }

const (
	defaultMaxResponse = 1 << 20
	maxMaxResponse     = 256 << 20 // well within what Redis and bbolt take as one value
)

// Once runs an operation once, and gives duplicates its outcome.
type Once struct {
	// The template that names the operation. Without one, the Idempotency-Key
	// header does, or else the caller and the payload.
	Key string `json:"key,omitempty"`

	// How long to remember an operation that has a key. The default is 10s for
	// the rule's key, and 24h for an Idempotency-Key.
	Remember *caddy.Duration `json:"remember,omitempty"`

	// How long after a client has the response the same request is a duplicate.
	// The default is 3s, or 0 if the rule's route has no matcher.
	Window *caddy.Duration `json:"window,omitempty"`

	// How long a duplicate waits for the first attempt. The default is 30s, or
	// 0 for an Idempotency-Key.
	Wait *caddy.Duration `json:"wait,omitempty"`

	// "on", the default, or "off" to store no response.
	Replay string `json:"replay,omitempty"`

	// A template that replaces the default caller. A replay skips the
	// application's login check, so others must not be able to forge it.
	Caller string `json:"caller,omitempty"`

	// The header that carries the key. The default is Idempotency-Key.
	Header string `json:"header,omitempty"`

	// Refuse a write without that header.
	HeaderRequired bool `json:"header_required,omitempty"`

	// Fields to leave out of the payload or the caller, such as form.nonce.
	Ignore []string `json:"ignore,omitempty"`

	// What counts as a success. The default is any 2xx or 3xx.
	Success *Success `json:"success,omitempty"`

	// The largest response to store, in bytes. The default is 1 MiB.
	MaxResponse uint64 `json:"max_response,omitempty"`

	Rule
}

// CaddyModule implements caddy.Module.
func (*Once) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.once", New: func() caddy.Module { return new(Once) }}
}

// Provision implements caddy.Provisioner.
func (o *Once) Provision(ctx caddy.Context) error { return o.provision(ctx, "once", o) }

func (o *Once) setKeys(keys []string) error {
	if len(keys) > 1 {
		return errors.New("once takes one key: join the parts with colons, as in notice:{form.order}:{form.status}")
	}
	if len(keys) == 1 {
		o.Key = keys[0]
	}
	return nil
}

func (o *Once) options() options {
	return options{
		"remember":     optional(&o.Remember, durationOrZero),
		"window":       optional(&o.Window, durationOrZero),
		"wait":         optional(&o.Wait, durationOrZero),
		"replay":       choice(&o.Replay, "on", "off"),
		"caller":       text("<template>", &o.Caller),
		"header":       {usage: "<name> [required]", args: o.parseHeader},
		"ignore":       list("<field>...", &o.Ignore),
		"success":      successOption(&o.Success),
		"max_response": size(&o.MaxResponse),
	}
}

func (o *Once) parseHeader(args []string) error {
	o.HeaderRequired = len(args) == 2 && args[1] == "required"
	if len(args) != 1 && !o.HeaderRequired || args[0] == "required" {
		return errUsage
	}
	o.Header = args[0]
	return nil
}

func (o *Once) compile() (*guard.Rule, error) {
	rule, err := o.Rule.compile(policy.OnceReasons)
	if err != nil {
		return nil, err
	}
	if len(rule.Methods) == 0 {
		rule.Methods = []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	}
	once := &guard.Once{
		Timing: policy.Timing{Remember: (*time.Duration)(o.Remember), Wait: (*time.Duration)(o.Wait), Lease: rule.Lease},
		Replay: o.Replay != "off", MaxResponse: cmp.Or(int(o.MaxResponse), defaultMaxResponse),
		Header: http.CanonicalHeaderKey(cmp.Or(o.Header, "Idempotency-Key")), HeaderRequired: o.HeaderRequired,
	}
	if rule.Once = once; o.Window != nil {
		once.Window = time.Duration(*o.Window)
	}
	switch {
	case o.Replay != "" && o.Replay != "on" && o.Replay != "off":
		return nil, errors.New(`replay is "on" or "off"`)
	case !httpguts.ValidHeaderFieldName(once.Header):
		return nil, fmt.Errorf("%+q is not a header's name: write one such as X-Request-Id", o.Header)
	case o.MaxResponse > maxMaxResponse:
		return nil, fmt.Errorf("max_response must be at most %dMiB", maxMaxResponse>>20)
	}
	if once.Ignore, err = payload.ParseIgnore(o.Ignore); err != nil {
		return nil, err
	}
	if once.Success, err = o.Success.compile(); err != nil {
		return nil, err
	}
	return rule, errors.Join(o.compileTemplates(rule), notNegative("remember", o.Remember), notNegative("window", o.Window), notNegative("wait", o.Wait))
}

func (o *Once) compileTemplates(rule *guard.Rule) (err error) {
	if o.Key != "" {
		key, err := parseSingle(o.Key)
		if err != nil {
			return err
		}
		rule.Keys = append(rule.Keys, key)
	}
	if o.Caller == "" {
		return nil
	}
	if rule.Once.Caller, err = parseSingle(o.Caller); err != nil {
		return err
	}
	if rule.Once.Caller.IsConstant() || rule.Once.Caller.UsesCaller() {
		return errors.New("caller must say who sent the request: write a placeholder other than {caller}, as in caller {cookie.PHPSESSID}")
	}
	return nil
}

func (o *Once) crossCheck() error {
	if _, acknowledges := o.On[string(policy.Duplicate)]; acknowledges && o.Success == nil {
		return errors.New("on duplicate needs a success block, or it would acknowledge a failure that came with a 200: " +
			"write one with status, body, json or header")
	}
	if o.Key != "" && (o.Header != "" || o.HeaderRequired) {
		return errors.New("a rule that has a key ignores the idempotency header: remove the key or the header option")
	}
	return nil
}

var (
	_ caddy.Provisioner           = (*Once)(nil)
	_ caddyhttp.MiddlewareHandler = (*Once)(nil)
)
