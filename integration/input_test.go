//go:build integration

package integration

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemlock/idemlock/internal/testbed"
)

func TestBadInputIsRefusedAndNamed(t *testing.T) {
	eachSetup(t, func(s *site) {
		g := s.gateway(`lock /json k:{json.id}
			lock /xml k:{xml.id}
			lock /form k:{form.id}
			lock /many k:{json.ids.*}
			lock /small k:{query.id} {
				max_body 1KiB
			}`)
		multipart := "Content-Type: multipart/form-data"
		ids := make([]string, 101)
		for i := range ids {
			ids[i] = fmt.Sprint(i)
		}
		for _, c := range []struct {
			request
			summary, cause string
		}{
			{post("/json", `{"other":1}`), "400 bad_request", "json.id: it is missing"},
			{post("/json", `{"id":""}`), "400 bad_request", "json.id: it is missing"},
			{post("/json", `{"id":1`), "400 bad_request", "not valid JSON"},
			{post("/json", `{"id":[1]}`), "400 bad_request", "not a single value"},
			{post("/json", `{"id":1,"a":`+strings.Repeat("[", 1<<20)), "400 bad_request", "512 levels"},
			{post("/json", `{"id":1,"a":"`+strings.Repeat("x", 17<<20)+`"}`), "413 too_large", "16 MiB"},
			{post("/xml", "<a><id>1</a>"), "400 bad_request", "well-formed"},
			{post("/xml", strings.Repeat("<a>", 100_000)), "400 bad_request", "256 levels"},
			{post("/xml", `<!DOCTYPE a [<!ENTITY e "1">]><a><id>&e;</id></a>`), "400 bad_request", "DOCTYPE"},
			{post("/form", "id"+strings.Repeat("[a]", 100)+"=1"), "400 bad_request", "64 levels"},
			{post("/form", "id=1", multipart), "400 bad_request", "boundary"},
			{post("/many", `{"ids":[`+strings.Join(ids, ",")+`]}`), "400 bad_request", "the limit is 100"},
			{post("/small?id=1", strings.Repeat("x", 1025)), "413 too_large", "1.0 KiB"},
		} {
			g.send(c.request).is(c.summary, c.cause)
		}

		// This is refused without waiting for the body.
		readReply(s.T, g.dial("POST /form HTTP/1.1\nHost: a\nContent-Length: 200000000\nExpect: 100-continue\n\n")).is("413 too_large", "128 MiB")
		readReply(s.T, g.dial("POST /small HTTP/1.1\nHost: a\nContent-Length: 100\nExpect: 100-continue\n\n")).is("400 bad_request", "query.id")
		for _, framing := range []string{"Content-Length: 1000\n\nid=1&note=", "Transfer-Encoding: chunked\n\n4\nid=1\n"} {
			conn := g.dial("POST /form HTTP/1.1\nHost: a\n" + framing)
			testbed.Must(s.T, conn.CloseWrite())
			readReply(s.T, conn).is("400 bad_request", "ended early")
		}
		s.wantRows("runs", 0)
		equal(s.T, "store calls", g.Metric("store_seconds_count"), 0)
	})
}

func TestBodyReachesPHPByteForByte(t *testing.T) {
	eachSetup(t, func(s *site) {
		g := s.gateway("once\nlock k:{json.id}")
		for _, size := range []int{0, 5000, 300_000, 3_000_000} {
			body := "\ufeff{ \"id\" : 1,\r\n\"pad\":\"é" + strings.Repeat("x", size) + "\"}\n"
			for _, length := range []int64{int64(len(body)), -1} {
				r := post("/probe.php", body, "Content-Type: application/json", "Expect: 100-continue").build(s.Context(), g.URL())
				r.ContentLength = length
				exchange(s.T, client, r).is("200", fmt.Sprintf(`"sha256":"%x"`, sha256.Sum256([]byte(body))), `"expect":null`)
			}
		}
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestLargeUploadsUseLittleMemoryAndLeaveNoFile(t *testing.T) {
	const uploads, size = 20, 100_000_000
	s := newShop(t, 4)
	s.binary = caddyAsUsers(t) // the race detector multiplies memory
	g := s.gateway("once\nlock upload:{form.id}")
	replies := together(uploads, func(i int) reply {
		head := "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"f.bin\"\r\n\r\n"
		tail := fmt.Sprintf("\r\n--b\r\nContent-Disposition: form-data; name=\"id\"\r\n\r\n%d\r\n--b--\r\n", i)
		r, _ := http.NewRequest(http.MethodPost, g.URL()+"/probe.php", io.MultiReader(strings.NewReader(head), io.LimitReader(zeros{}, size), strings.NewReader(tail)))
		r.ContentLength = int64(len(head) + size + len(tail))
		r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		return exchange(t, client, r)
	})
	for range uploads {
		(<-replies).is("200", fmt.Sprintf(`"files":{"f":%d}`, size))
	}
	peak := g.Memory("VmHWM")
	if t.Logf("peak memory: %d MB", peak/1e6); peak > 200e6 {
		t.Fatal("the limit is 200 MB")
	}
	left, err := os.ReadDir(g.Dir + "/tmp")
	testbed.Must(t, err)
	equal(t, "temporary files", len(left), 0)
	testbed.Until(t, "the unnamed files to close", func() bool {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", g.Pid()))
		for _, fd := range open {
			if target, _ := os.Readlink(fd); strings.Contains(target, "idemlock-body") {
				return false
			}
		}
		return true
	})
}

func TestHeaderWithAnUnderscoreMustBeExpected(t *testing.T) {
	s := newSite(t)
	g := s.newGateway()
	rule := "lock u:{header.user_id}"
	testbed.WriteFile(t, g.Dir, "Caddyfile", g.config(rule))
	output, err := g.command("validate")
	if err == nil {
		t.Fatal("the config is valid")
	}
	contains(t, output, "expected_underscore_headers user_id", "Caddyfile:")

	s.global = "servers {\nexpected_underscore_headers user_id\n}"
	g.Serve(g.config(rule))
	g.hold("a", probe.with("user_id: 1"))
	g.send(probe.with("user_id: 1")).is("409 busy")
	g.send(probe.with("user_id: 2")).is("200")
}
