package guard

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/report"
	"github.com/idemlock/idemlock/internal/spool"
)

// shared is what all the rules that one request passes through know.
type shared struct {
	client       context.Context // ends when the client leaves
	explanations *[]*Explanation // set if nothing is to be claimed

	spooled *spool.Body // the whole body, if a rule has read it
	reader  *bodyReader // the reader of it that was passed on

	waited   time.Duration
	locks    []*lockTicket
	once     *request       // under the once rule that applies
	answered policy.Outcome // set if a rule answered in the application's place
	reported bool           // a rule has counted how the request ended
}

// request is one request under one rule. It is also the context in which inner
// rules find what is shared.
type request struct {
	context.Context
	*shared

	rule     *Rule
	w        http.ResponseWriter
	r        *http.Request
	store    *Store
	linger   time.Duration // how long the store is needed after the request
	decision Decision

	fields   php.Request
	original *url.URL
	identity *policy.Identity
	body     *spool.Body
	bodyErr  error

	lacksField  bool
	explanation *Explanation

	running

	ownShared shared
	ownBody   spool.Body
}

type sharedKey struct{}

func newRequest(rule *Rule, w http.ResponseWriter, r *http.Request) *request {
	req := &request{Context: r.Context(), rule: rule, w: w, r: r}
	outer := req.Context.Value(sharedKey{})
	if req.shared, _ = outer.(*shared); req.shared == nil {
		req.shared = &req.ownShared
		req.client = req.Context
	}
	req.fields = php.Request{Header: r.Header, Host: r.Host, Query: r.URL.RawQuery, Body: req}
	return req
}

// Value implements context.Context.
func (req *request) Value(key any) any {
	if key == (sharedKey{}) {
		return req.shared
	}
	return req.Context.Value(key)
}

func (req *request) close() {
	req.ownBody.Close()
	if req.store != nil {
		releaseAfter(req.rule.Host, req.linger)
	}
}

// releaseAfter keeps the store open for what is still to happen in it.
func releaseAfter(host Host, linger time.Duration) {
	if linger > 0 {
		time.AfterFunc(linger+time.Second, host.Release)
	} else {
		host.Release()
	}
}

func (req *request) url() *url.URL {
	if req.original == nil {
		req.original = req.rule.Host.Original(req.r)
	}
	return req.original
}

// site is the host name that scopes operations.
func (req *request) site() string {
	host := req.r.Host
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return php.Lower(strings.TrimSuffix(host, "."))
}

func (req *request) endpoint() report.Endpoint {
	return report.NewEndpoint(req.rule.Name, req.site(), req.r.Method, req.url().Path, req.url().RawQuery)
}

// Values implements keytemplate.Request.
func (req *request) Values(f php.Field) ([]string, error) {
	if f.Source == php.Query || f.Source == php.Param {
		req.fields.OriginalQuery = req.url().RawQuery
	}
	return req.fields.Values(f)
}

// Path implements keytemplate.Request.
func (req *request) Path() string { return req.url().Path }

// Placeholder implements keytemplate.Request.
func (req *request) Placeholder(name string) string { return req.rule.Host.Placeholder(req.r, name) }
