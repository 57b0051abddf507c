package payload_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/payload"
	"github.com/idemlock/idemlock/internal/spool"
)

// sum takes a target, headers and a body, a line each.
func sum(t testing.TB, request string, ignored ...string) digest.Sum {
	t.Helper()
	head, body, _ := strings.Cut(request, "\n\n")
	lines := strings.Split(head, "\n")
	r := payload.Request{Method: "POST", Header: http.Header{}, Body: spool.Of([]byte(body))}
	r.Path, r.Query, _ = strings.Cut(lines[0], "?")
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	ignore, err := payload.ParseIgnore(ignored)
	if err != nil {
		t.Fatal(err)
	}
	s, err := payload.Digest(r, ignore)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

const (
	form   = "/\nContent-Type: application/x-www-form-urlencoded\n\n"
	asJSON = "/\nContent-Type: application/json\n\n"
	asXML  = "/\nContent-Type: text/xml\n\n"
)

func multipart(boundary string, parts ...string) string {
	text := "/\nContent-Type: multipart/form-data; boundary=" + boundary + "\n\n"
	for _, part := range parts {
		disposition, content, _ := strings.Cut(part, ":")
		text += "--" + boundary + "\r\nContent-Disposition: form-data; name=" + disposition + "\r\n\r\n" + content + "\r\n"
	}
	return text + "--" + boundary + "--\r\n"
}

func TestWhatDoesNotCount(t *testing.T) {
	for _, c := range [][]string{
		{asJSON + `{"a":1,"b":{"c":[1,2],"d":null}}`, asJSON + "\ufeff { \"b\": {\"d\":null, \"c\":[1, 2]},\n\"\\u0061\":1 }"},
		{form + "id=1&buy.x=3&buy.y=4", form + "id=1&buy.x=30&buy.y=5"},
		{multipart("one", "a:1", "f; filename=a.txt:cat", "buy.x:1", "buy.y:2"), multipart("two", "a:1", "f; filename=a.txt:cat", "buy.x:7", "buy.y:9")},
		{form + "a=1", "/\nContent-Type: application/x-www-form-urlencoded; charset=UTF-8\nX-Request-Id: 5\nAccept: */*\n\na=1"},
		{form + "a=1&nonce=1&ak_js[x]=1", form + "nonce=2&a=1", "form.nonce", "form.ak_*"},
		{"/?_=1&a=1", "/?a=1&_=2", "query._"},
		{asJSON + `{"a":1,"m":{"at":1}}`, asJSON + `{"m":{"at":2},"a":1}`, "json.m.at"},
		{asXML + `<x t="1"><a>1</a><sign>1</sign></x>`, asXML + `<x t="2"><a>1</a><sign>2</sign></x>`, "xml.sign", "xml.@t"},
	} {
		if sum(t, c[0], c[2:]...) != sum(t, c[1], c[2:]...) {
			t.Errorf("these differ: %q", c)
		}
	}
}

func TestWhatCounts(t *testing.T) {
	seen := map[digest.Sum]string{}
	for _, request := range []string{
		"/", "/a", "/?a=1", "/?a=2", "/\nX-HTTP-Method-Override: DELETE", "/\nX-HTTP-Method-Override: GET", "/\nIf-Match: 1",
		"/\nContent-Disposition: attachment; filename=a", "/\nContent-Disposition: attachment; filename=b", "/\nContent-Range: bytes 0-1/9",
		form + "a=1&a=2", form + "a=2&a=1", form + "a", form + "a=", form + "p.x=1", form + "p.x=2", form + "p.x=1.5&p.y=1", form + "p.x=2.5&p.y=1",
		form + "buy.x=1&buy.y=1", form + "cancel.x=1&cancel.y=1", form + `{"a":1}`,
		asJSON + `{"a":1}`, asJSON + `{"a":"1"}`, asJSON + `{"a":1,"a":2}`, asJSON + `{"a":2,"a":1}`, asJSON + "[1,2]", asJSON + "[2,1]", asJSON + "[12]",
		asJSON + `{"a":9007199254740993}`, asJSON + `{"a":9007199254740992}`, asJSON + `{"a":"x y"}`, asJSON + `{"a":"xy"}`, asJSON + `{"a":1`, asJSON + `{"a":2`,
		asJSON + `{"\ud800":1}`, asJSON + `{"\ud801":1}`,
		multipart("b", "f; filename=a:cat"), multipart("b", "f; filename=b:cat"), multipart("b", "f; filename=a:dog"), multipart("b", "f:cat"),
	} {
		if other, collides := seen[sum(t, request)]; collides {
			t.Errorf("%q is taken for %q", request, other)
		}
		seen[sum(t, request)] = request
	}
}

// Equal sums mean equal values, and spacing never shows.
func FuzzJSON(f *testing.F) {
	f.Add(`{"a":[1,{"b":"\""}],"c":null}`, `{"c":null,"a":[1,{"b":"\""}]}`)
	f.Add(`[[1],[]]`, `[[],[1]]`)
	f.Fuzz(func(t *testing.T, a, b string) {
		var x, y any
		var spaced bytes.Buffer
		if a, b = "["+a+"]", "["+b+"]"; !utf8.ValidString(a+b) || len(a) > 500 || json.Unmarshal([]byte(a), &x) != nil || json.Indent(&spaced, []byte(a), "", " ") != nil {
			sum(t, asJSON+a) // it must not panic
			return
		}
		if sum(t, asJSON+a) != sum(t, asJSON+spaced.String()) {
			t.Fatal("spacing shows")
		}
		if sum(t, asJSON+a) == sum(t, asJSON+b) && (json.Unmarshal([]byte(b), &y) != nil || !reflect.DeepEqual(x, y)) {
			t.Fatal("different values have one sum")
		}
	})
}
