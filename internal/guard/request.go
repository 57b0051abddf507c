package guard

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/report"
	"github.com/idemlock/idemlock/internal/spool"
)

// shared is what all the rules that one request passes through know.
type shared struct {
	client       context.Context // ends when the client leaves
	explanations *[]*Explanation // set if nothing is to be claimed

	spooled *spool.Body   // the whole body, if a rule has read it
	reader  io.ReadCloser // the reader of it that was passed on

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

// isTunnel reports whether the request's body is a WebSocket over HTTP/2 or 3.
func isTunnel(r *http.Request) bool {
	return r.Method == http.MethodConnect && r.ProtoMajor > 1 && (r.Proto == "websocket" || r.Header.Get(":protocol") == "websocket")
}

// Body reads the whole body, once for all rules.
func (req *request) Body() (*spool.Body, error) {
	switch r := req.r; {
	case req.body != nil:
	case req.spooled != nil && r.Body == req.reader:
		if req.body = req.spooled; req.body.Size() > req.rule.MaxBody {
			req.bodyErr = spool.ErrTooLarge
		}
	case r.ContentLength == 0 || r.Body == nil || isTunnel(r):
		req.body = &req.ownBody
	default:
		req.body = &req.ownBody
		if err := req.body.Read(r.Body, r.ContentLength, req.rule.MaxBody); err != nil {
			req.bodyErr = &readError{err}
		}
	}
	return req.body, req.bodyErr
}

// readError is a failure to take the body from the client.
type readError struct{ error }

func (e *readError) Unwrap() error { return e.error }

// forward returns the request to pass on, with its body put back.
func (req *request) forward(ctx context.Context) *http.Request {
	r := req.r.WithContext(ctx)
	switch {
	case req.body != &req.ownBody || r.ContentLength == 0 || isTunnel(r):
	case req.bodyErr != nil:
		r.Body = io.NopCloser(io.MultiReader(req.body.Reader(), r.Body))
	default:
		r.Body = io.NopCloser(req.body.Reader())
		req.spooled, req.reader = req.body, r.Body
		if r.ContentLength < 0 {
			r.ContentLength, r.TransferEncoding = req.body.Size(), nil
			r.Header["Content-Length"] = []string{strconv.FormatInt(r.ContentLength, 10)}
		}
		delete(r.Header, "Expect")
	}
	return r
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

// Caller implements keytemplate.Request.
func (req *request) Caller() (digest.Sum, error) {
	id, err := req.identify()
	if err != nil {
		return digest.Sum{}, err
	}
	return id.Caller("").ID, nil
}

// identify returns who sent the request, by the rule's caller template if it has one.
func (req *request) identify() (*policy.Identity, error) {
	if req.identity != nil {
		return req.identity, nil
	}
	if once := req.rule.Once; once == nil || once.Caller == nil {
		req.identity = req.defaultIdentity()
		return req.identity, nil
	}
	keys, err := req.rule.Once.Caller.AppendKeys(nil, req)
	if err != nil {
		return nil, err
	}
	req.identity = &policy.Identity{Explicit: true, Credentials: []policy.Credential{{Source: policy.FromServer, Name: "caller", Value: keys[0]}}}
	return req.identity, nil
}

func (req *request) ignores(source php.Source, name string) bool {
	once := req.rule.Once
	return once != nil && (source == php.Header && name == once.Header || once.Ignore.Name(source, name))
}

func (req *request) defaultIdentity() *policy.Identity {
	address, user := req.rule.Host.Client(req.r)
	id := &policy.Identity{Address: address, UserAgent: req.r.Header.Get("User-Agent")}
	id.Credentials = policy.Credentials(nil, req.r.Header, req.ignores)
	if user != "" {
		id.Credentials = append(id.Credentials, policy.Credential{Source: policy.FromServer, Name: "user", Value: user})
	}
	if tls := req.r.TLS; tls != nil && len(tls.PeerCertificates) > 0 {
		id.Credentials = append(id.Credentials, policy.Credential{Source: policy.FromServer, Name: "certificate", Value: string(tls.PeerCertificates[0].Raw)})
	}
	return id
}
