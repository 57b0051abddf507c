package guard_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/report"
	"github.com/idemlock/idemlock/lockengine"
)

// host is the least that a rule needs of a web server.
type host struct{ store *guard.Store }

func (h host) Retain() (*guard.Store, error)              { return h.store, nil }
func (host) Release()                                     {}
func (host) Original(r *http.Request) *url.URL            { return r.URL }
func (host) Placeholder(*http.Request, string) string     { return "" }
func (host) Client(r *http.Request) (string, string)      { return r.RemoteAddr, "" }
func (host) Forwarding(*http.Request)                     {}
func (host) Upstream(*http.Request, error) guard.Upstream { return guard.Sent }
func (host) Annotate(*http.Request, *guard.Decision)      {}
func (host) Count(*guard.Decision)                        {}
func (host) Observed(policy.Outcome)                      {}
func (host) LeaseLost(string, error)                      {}

var errTooLarge = errors.New("the store could not take that much")

func (host) StoreFailed(err error) {
	if !errors.Is(err, errTooLarge) {
		panic(err)
	}
}

func (host) Refuse(w http.ResponseWriter, r *http.Request, f *guard.Refusal) error {
	f.Write(w, r)
	return nil
}

// onceRule returns a rule with the defaults, on a gateway of its own.
func onceRule(t *testing.T, store lockengine.Store, key string) *guard.Rule {
	t.Helper()
	engine := lockengine.New(store, lockengine.Config{})
	t.Cleanup(func() { _ = engine.Close() })
	rule := &guard.Rule{
		Lease: 10 * time.Second, MaxBody: 1 << 20, Host: host{&guard.Store{Engine: engine}}, Report: report.New(),
		Once: &guard.Once{
			Timing: policy.Timing{Window: policy.DefaultWindow, Lease: 10 * time.Second},
			Replay: true, Header: "Idempotency-Key", MaxResponse: 1 << 20,
		},
	}
	if key != "" {
		template, err := keytemplate.Parse(key, func(name string) (string, string) { return name, "" })
		if err != nil {
			t.Fatal(err)
		}
		rule.Keys = append(rule.Keys, template)
	}
	return rule
}

type application func(http.ResponseWriter, *http.Request) error

func (a application) ServeHTTP(w http.ResponseWriter, r *http.Request) error { return a(w, r) }

// connection takes nothing once its client has left.
type connection struct {
	*httptest.ResponseRecorder
	client context.Context
}

func (c connection) WriteHeader(status int) {
	if c.client.Err() == nil {
		c.ResponseRecorder.WriteHeader(status)
	}
}

func (c connection) Write(p []byte) (int, error) {
	if err := c.client.Err(); err != nil {
		return 0, err
	}
	return c.ResponseRecorder.Write(p)
}

// send returns what the client received: a status of 0 if nothing.
func send(client context.Context, rule *guard.Rule, app application, body string, headers ...string) *http.Response {
	r := httptest.NewRequestWithContext(client, http.MethodPost, "http://shop/pay", strings.NewReader(body))
	for _, line := range headers {
		if name, value, ok := strings.Cut(line, ": "); ok {
			r.Header.Set(name, value)
		}
	}
	c := connection{httptest.NewRecorder(), client}
	c.Code = 0
	if err := rule.Serve(c, r, app); err != nil || c.Code == 0 {
		return &http.Response{Body: http.NoBody}
	}
	return c.Result()
}
