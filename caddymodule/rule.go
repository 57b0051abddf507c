package caddymodule

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/lockengine"
)

const (
	refuse = "refuse"
	pass   = "pass"

	defaultMaxHold = 5 * time.Minute
	defaultMaxBody = 128 << 20
	minLease       = 100 * time.Millisecond
)

// Rule holds the settings of both directives.
type Rule struct {
	// The rule's name in logs and metrics. The default is made from the key.
	Name string `json:"name,omitempty"`

	// The methods that the rule applies to. The default is all for lock, and
	// POST, PUT, PATCH and DELETE for once.
	Methods []string `json:"methods,omitempty"`

	// The rule applies to a request that matches all of Only and none of Skip.
	Only []Selector `json:"only,omitempty"`
	Skip []Selector `json:"skip,omitempty"`

	// The default is the store of the idemlock app.
	StoreRaw json.RawMessage `json:"store,omitempty" caddy:"namespace=idemlock.stores inline_key=type"`

	// How long a claim outlives a gateway that dies. It is renewed every third
	// of that. The default is 10s.
	Lease caddy.Duration `json:"lease,omitempty"`

	// When renewal stops, and the outcome becomes unknown. The default is 5m.
	MaxHold caddy.Duration `json:"max_hold,omitempty"`

	// The largest request body, in bytes. The default is 128 MiB.
	MaxBody uint64 `json:"max_body,omitempty"`

	// What to do with a write that lacks a field: "refuse", the default, or "pass".
	Missing string `json:"missing,omitempty"`

	// What to do when the store fails: "refuse", the default, or "pass".
	StoreError string `json:"store_error,omitempty"`

	// Only count what would happen.
	Observe bool `json:"observe,omitempty"`

	// Routes that answer refusals, by reason.
	On map[string]caddyhttp.RouteList `json:"on,omitempty"`

	// Where the rule was written, for error messages.
	Source string `json:"source,omitempty"`

	app    *App
	server *caddyhttp.Server
	store  *storeUse
	guard  *guard.Rule
}

// Selector matches a request if the template's text is one of the values, in
// which * stands for any text.
type Selector struct {
	Template string   `json:"template"`
	Values   []string `json:"values"`
}

func (r *Rule) rule() *Rule { return r }

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (r *Rule) ServeHTTP(w http.ResponseWriter, req *http.Request, next caddyhttp.Handler) error {
	r.app.linked.Do(r.app.link)
	return r.guard.Serve(w, req, next)
}

func defaultName(directive, matcher string, rule *guard.Rule) string {
	words := []string{directive, matcher}
	for _, key := range rule.Keys {
		words = append(words, key.String())
	}
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " ")
}

// compile returns the part of the rule that both directives have.
func (r *Rule) compile(reasons []policy.Outcome) (rule *guard.Rule, err error) {
	rule = &guard.Rule{
		Lease:       cmp.Or(time.Duration(r.Lease), lockengine.DefaultLease),
		MaxHold:     cmp.Or(time.Duration(r.MaxHold), defaultMaxHold),
		MaxBody:     cmp.Or(int64(r.MaxBody), defaultMaxBody),
		PassMissing: r.Missing == pass, PassStoreError: r.StoreError == pass,
		Observe: r.Observe, Report: findings,
	}
	if rule.Lease < minLease {
		return nil, fmt.Errorf("lease must be at least %v", minLease)
	}
	for _, value := range []string{r.Missing, r.StoreError} {
		if value != "" && value != refuse && value != pass {
			return nil, fmt.Errorf("missing and store_error are refuse or pass, not %q", value)
		}
	}
	for _, method := range r.Methods {
		if method = strings.ToUpper(method); method == "" || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" || strings.Contains(method, ",") {
			return nil, fmt.Errorf("%+q is not a method: write them with spaces between, as in methods GET POST", method)
		}
		rule.Methods = append(rule.Methods, method)
	}
	for reason := range r.On {
		if !slices.Contains(reasons, policy.Outcome(reason)) {
			return nil, fmt.Errorf("on %s: this directive never gives that reason: write one of %s", reason, strings.Trim(fmt.Sprint(reasons), "[]"))
		}
	}
	if rule.Only, err = compileSelectors(r.Only); err != nil {
		return nil, err
	}
	if rule.Skip, err = compileSelectors(r.Skip); err != nil {
		return nil, err
	}
	return rule, notNegative("max_hold", &r.MaxHold)
}

func compileSelectors(selectors []Selector) (compiled []guard.Selector, err error) {
	for _, s := range selectors {
		template, err := parseSingle(s.Template)
		if err != nil {
			return nil, err
		}
		if template.IsConstant() || len(s.Values) == 0 {
			return nil, errors.New("only and skip take a placeholder and then its values: write skip {param.action} heartbeat")
		}
		compiled = append(compiled, guard.Selector{Template: template, Values: s.Values})
	}
	return compiled, nil
}

// parseSingle parses a template that must have one value.
func parseSingle(text string) (*keytemplate.Template, error) {
	template, err := keytemplate.Parse(text, dialect)
	if err == nil && template.HasWildcard() {
		return nil, fmt.Errorf("%s: * works only in the keys of lock: write an index, such as 0, or another field", text)
	}
	return template, err
}

func (r *Rule) provision(ctx caddy.Context, name string, dir directive) (err error) {
	defer func() { err = located(r.Source, err) }()
	if r.guard, err = dir.compile(); err != nil {
		return err
	}
	r.guard.Name = cmp.Or(r.Name, defaultName(name, "", r.guard))
	r.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if err := errors.Join(dir.crossCheck(), checkHeadersArrive(r.server, r.guard)); err != nil {
		return err
	}
	if r.app, err = loadApp[*App](ctx, appName); err != nil {
		return err
	}
	if r.app.http, err = loadApp[*caddyhttp.App](ctx, "http"); err != nil {
		return err
	}
	if r.store, err = r.loadStore(ctx); err != nil {
		return err
	}
	for reason, routes := range r.On {
		if err := routes.Provision(ctx); err != nil {
			return fmt.Errorf("on %s: %w", reason, err)
		}
	}
	r.guard.Host = newHost(r)
	r.app.rules = append(r.app.rules, r)
	return nil
}

func (r *Rule) loadStore(ctx caddy.Context) (store *storeUse, err error) {
	if r.StoreRaw != nil {
		store, err = r.app.loadStore(ctx, r)
	} else {
		store, err = r.app.defaultStore()
	}
	if err != nil || r.guard.Once == nil {
		return store, err
	}
	if _, ok := store.pooled.store.(lockengine.OutcomeStore); !ok {
		return nil, fmt.Errorf("once needs a store that remembers outcomes, and %s has only locks: "+
			"in this rule's block write store redis <url>, or redis_sentinel, redis_cluster, local or memory", store.pooled.name)
	}
	store.remembers = store.remembers || !r.Observe
	return store, nil
}
