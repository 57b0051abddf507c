//go:build integration

package integration

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/idemlock/idemlock/internal/testbed"
)

// client follows no redirect, decodes nothing and never sends a request twice.
var client = &http.Client{
	Timeout:       2 * testbed.Patience,
	Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

const session = "Cookie: PHPSESSID=0123456789abcdef0123456789"

type request struct {
	method, target, body string
	headers              []string
}

// post guesses the Content-Type from the body.
func post(target, body string, headers ...string) request {
	contentType := "application/x-www-form-urlencoded"
	if strings.HasPrefix(body, "{") {
		contentType = "application/json"
	} else if strings.HasPrefix(body, "<") {
		contentType = "text/xml"
	}
	return request{http.MethodPost, target, body, append([]string{"Content-Type: " + contentType}, headers...)}
}

func get(target string, headers ...string) request {
	return request{http.MethodGet, target, "", headers}
}

// with sets more headers. A later one replaces an earlier one.
func (r request) with(headers ...string) request {
	r.headers = slices.Concat(r.headers, headers)
	return r
}

func (r request) as(method string) request {
	r.method = method
	return r
}

func (r request) build(ctx context.Context, base string) *http.Request {
	built, err := http.NewRequestWithContext(ctx, r.method, base+r.target, strings.NewReader(r.body))
	if err != nil {
		panic(err)
	}
	for _, line := range r.headers {
		name, value, _ := strings.Cut(line, ": ")
		built.Header.Set(name, value)
	}
	if host := built.Header.Get("Host"); host != "" {
		built.Host = host
	}
	return built
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
	err    error
}

func exchange(t *testing.T, via *http.Client, r *http.Request) reply {
	response, err := via.Do(r)
	if err != nil {
		return reply{t: t, err: err}
	}
	body, err := io.ReadAll(response.Body)
	return reply{t, response.StatusCode, response.Header, string(body), errors.Join(err, response.Body.Close())}
}

func (g *gateway) send(r request) reply {
	return exchange(g.T, client, r.build(context.Background(), g.URL()))
}

// pending is a request under way.
type pending struct {
	wait  func() reply
	leave func()
}

func (g *gateway) start(r request) pending {
	ctx, leave := context.WithCancel(context.Background())
	g.Cleanup(leave)
	done := make(chan reply, 1)
	go func() { done <- exchange(g.T, client, r.build(ctx, g.URL())) }()
	return pending{sync.OnceValue(func() reply { return <-done }), leave}
}

// hold starts a request, and returns when probe.php waits at the gate with it.
func (g *gateway) hold(gate string, r request) pending {
	g.Helper()
	before := len(g.site.rows("runs"))
	p := g.start(r.with("X-Gate: " + gate))
	g.site.awaitRows("runs", before+1)
	return p
}

// abandon makes the client leave, and returns when the gateway has closed its end.
func (g *gateway) abandon(p pending) {
	g.Helper()
	p.leave()
	if r := p.wait(); r.err == nil {
		g.Fatalf("the client had its answer before it left: %v", r)
	}
	// The gateway reads the closed connection no later than this new one.
	for range 3 {
		g.send(get("/thanks.php")).is("200")
	}
}

// dial opens a connection for a request that net/http would not send.
func (g *gateway) dial(text string) *net.TCPConn {
	g.Helper()
	conn, err := net.Dial("tcp", g.Addr)
	testbed.Must(g.T, err)
	g.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	testbed.Must(g.T, err)
	return conn.(*net.TCPConn)
}

func (r reply) json(path string) string { return gjson.Get(r.body, path).String() }

func (r reply) run() string { return r.header.Get("X-Run") }

// summary is the status, and then "replayed" or the reason of a refusal.
func (r reply) summary() string {
	switch {
	case r.err != nil:
		return "error"
	case r.header.Get("Idempotent-Replayed") == "true":
		return strconv.Itoa(r.status) + " replayed"
	}
	return strings.TrimSpace(strconv.Itoa(r.status) + " " + r.json("reason"))
}

func (r reply) String() string {
	return fmt.Sprintf("%s %v %.500s %v", r.summary(), r.header, r.body, r.err)
}

func (r reply) is(summary string, texts ...string) reply {
	r.t.Helper()
	if r.summary() != summary {
		r.t.Fatalf("want %s, got %v", summary, r)
	}
	contains(r.t, r.body, texts...)
	return r
}

// unzipped is for comparing bodies: gzip's bytes depend on when a flush came.
func (r reply) unzipped() reply {
	r.t.Helper()
	equal(r.t, "Content-Encoding", r.header.Get("Content-Encoding"), "gzip")
	reader, err := gzip.NewReader(strings.NewReader(r.body))
	testbed.Must(r.t, err)
	body, err := io.ReadAll(reader)
	testbed.Must(r.t, err)
	r.body = string(body)
	return r
}

// eventually repeats a request until it gets that answer.
func (g *gateway) eventually(summary string, r request) (last reply) {
	g.Helper()
	testbed.Await(g.T, summary, func() error {
		if last = g.send(r); last.summary() != summary {
			return fmt.Errorf("got %v", last)
		}
		return nil
	})
	return last
}

// together sends n requests at once. Their replies come in the order in which they end.
func together(n int, send func(i int) reply) <-chan reply {
	replies := make(chan reply, n)
	for i := range n {
		go func() { replies <- send(i) }()
	}
	return replies
}

// tally takes n replies, and counts them by summary.
func tally(replies <-chan reply, n int) string {
	counts := map[string]int{}
	for range n {
		counts[(<-replies).summary()]++
	}
	var parts []string
	for _, summary := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d×%s", counts[summary], summary))
	}
	return strings.Join(parts, ", ")
}
