//go:build integration

package integration

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/testbed"
)

// generator writes requests from pieces on which parsers tend to disagree.
type generator struct {
	*rand.Rand
	nested bool // the field is below a, and not a_b
}

func (g generator) one(from ...string) string { return pick(g.Rand, from) }

// rarely is usual nine times in ten.
func (g generator) rarely(usual string, odd ...string) string {
	if g.IntN(10) > 0 {
		return usual
	}
	return g.one(odd...)
}

func (g generator) several(separator func() string, item func() string) (text string) {
	for i := range 1 + g.IntN(5) {
		if i > 0 {
			text += separator()
		}
		text += item()
	}
	return text
}

func (g generator) name() string {
	name := g.one("a_b", "a_b", "a.b", "a b", "a+b", "a[b", "a%5Fb", "a%2Eb", "A_B", "x")
	if g.nested {
		name = g.rarely("a", "a_b", "%61", "x") + g.one("[b]", "[b]", "[b]", "[]", "[]", "[]", "[0]", "[1]", "[1]", "[01]", "%5Bb%5D", g.one("", "[ b]", "[ ]", "[-1]"))
	}
	return g.rarely("", " ", "+", "%20", "[", "%00", "\t") + name + g.rarely("", "[c]", "[]", "[", "]", "x", "%00x", " ", ".")
}

func (g generator) value() string {
	return g.one("1", "07", "7abc", "1e2", "-3.9", "x", "a+b", "a%20b", "%zz", "%4", "100%", "%D6%A7", "é", "a=b", `"q"`, "%00", "", "%2B5", "0x1A", ".5", "1_0") + g.rarely("", " ", ";", ",", "%0A")
}

func (g generator) pair() string { return g.name() + g.rarely("=", "", "==", " = ") + g.value() }

func (g generator) pairs() string {
	return g.several(func() string { return g.rarely("&", "&&", ";", "&amp;", "\n") }, g.pair)
}

func (g generator) multipart() string {
	eol := func() string { return g.rarely("\r\n", "\n", "\n", "\r\r\n") }
	part := func() string {
		quote := g.rarely(`"`, "", "'")
		return "--b" + g.rarely("", "--", " ", "x") + eol() + g.rarely("", "Content-Type: text/plain\r\n", "Content-Disposition: form-data; name=x\r\n", "junk\r\n") +
			g.rarely("Content-Disposition: ", "content-disposition:", "Content-Disposition : ") + g.rarely("form-data; ", "", "attachment;", "form-data;\r\n ") +
			g.rarely("name=", "NAME=", "name =", "name= ", `name="x"; name=`, "name*=") + quote + g.name() + g.rarely("", `\`, `\"`, ";") + quote +
			g.rarely("", `; filename="f"`, `; filename=""`, `; name="a_b"`, ";") + eol() + eol() + g.value() + g.rarely("", "\r", "\n", "\r\n--", "\r\n-")
	}
	return g.rarely("", "preamble\r\n", "\r\n") + g.several(eol, part) + g.rarely("\r\n--b--\r\n", "", "\r\n--b", "\r\n--b--", "\r\n--", "\r\n--b--\r\n"+part())
}

func (g generator) json(depth int) string {
	comma := func() string { return g.rarely(",", " ,\n") }
	switch kind := g.IntN(6); {
	case depth == 0 || depth < 3 && kind == 0:
		return "{" + g.several(comma, func() string {
			return g.one(`"a_b"`, `"a_b"`, `"a"`, `"a"`, `"b"`, `"b"`, `"0"`, `"a\u005fb"`, `"a.b"`, `"A"`, `""`) + g.rarely(":", " : ") + g.json(depth+1)
		}) + "}"
	case depth < 3 && kind == 1:
		return "[" + g.several(comma, func() string { return g.json(depth + 1) }) + "]"
	}
	return g.one("7", "-0", "7.0", "7.50", "1e2", "1E+2", "1.5e-7", "1e15", "0.0001", "-0.0", "12345678901234567890123", "true", "false", "null",
		`"x"`, `"07"`, `"a\"b\\"`, `"\u00e9\n"`, `"\ud83d\ude00"`, `"\/"`, `"\u0000"`, `"é"`, `""`)
}

func (g generator) xml(depth int) string {
	nothing := func() string { return g.rarely("", " ", "\r\n", "<!-- c -->", "<?p i?>") }
	name := g.one("a_b", "a", "a", "b", "b", "n:a_b", "n:a")
	open := "<" + name + g.one("", "", ` id="1"`, ` id='a&amp;b'`, ` n:id="2" id="3"`, ` id=" x "`, ` xmlns="urn:d"`)
	if depth == 0 {
		open += ` xmlns:n="urn:n"`
	}
	return open + ">" + g.several(nothing, func() string {
		if depth == 0 || depth < 3 && g.IntN(3) == 0 {
			return g.xml(depth + 1)
		}
		return g.one("1", "x y", "<![CDATA[<7>]]>", "&lt;", "&#55;", "&#x37;", "é", "", "a\r\nb", "<b/>")
	}) + "</" + name + ">"
}

func (g generator) request(source string) request {
	r := post("/fields.php", "")
	query := func() string {
		return "?" + strings.NewReplacer(" ", "%20", "\t", "%09", "\n", "%0A").Replace(g.pairs())
	}
	switch {
	case source == "query":
		r.target += query()
	case source == "param":
		r.target, r.body = r.target+query(), g.pairs()
	case source == "cookie":
		return r.with("Cookie: " + g.several(func() string { return g.rarely("; ", ";", ";;", ", ", ";\t") }, g.pair))
	case source == "json":
		return post(r.target, g.json(0))
	case source == "xml":
		return post(r.target, g.rarely("", `<?xml version="1.0" encoding="ISO-8859-1"?>`, `<?xml version="1.0"?>`, "\ufeff")+g.xml(0), "Content-Type: text/xml")
	case g.IntN(3) == 0:
		r.body = g.pairs()
	default:
		return post(r.target, g.multipart(), "Content-Type: "+g.rarely("multipart/form-data; boundary=b",
			`multipart/form-data; boundary="b"`, "Multipart/Form-Data;BOUNDARY=b;x=y", "multipart/form-data; boundary=b, boundary=c", "multipart/form-data; xboundary=b; boundary=c"))
	}
	return r
}

func TestGatewayReadsWhatPHPReads(t *testing.T) {
	s, count := newSite(t), 2000
	if *long {
		s.binary, count = caddyAsUsers(t), 200_000
	}
	fields := []string{"xml.a.@id", "xml.a.1", "xml.a.b", "xml.a_b", "form.a.0"}
	for _, source := range []string{"query", "form", "cookie", "param", "json"} {
		fields = append(fields, source+".a_b", source+".a.b", source+".a.1")
	}
	rules := "header >X-Key {idemlock.key}\n"
	for i, field := range fields {
		rules += fmt.Sprintf("@f%d header X-Field %s\nlock @f%[1]d k:{%[2]s}:{%[2]s|int} {\nmissing pass\n}\n", i, field)
	}
	g, keepAlive := s.gateway(rules), &http.Client{Transport: &http.Transport{}}
	random, compared, refused := generator{Rand: rand.New(rand.NewPCG(*seed, 0))}, map[string]int{}, 0
	for range count {
		field := pick(random.Rand, fields)
		source, _, _ := strings.Cut(field, ".")
		random.nested = !strings.HasSuffix(field, "a_b")
		r := random.request(source).with("X-Field: " + field)
		answer := exchange(t, keepAlive, r.build(t.Context(), g.URL()))
		if answer.summary() == "400 bad_request" {
			refused++
			continue
		}
		value, err := base64.StdEncoding.DecodeString(answer.is("200").header.Get("X-Value"))
		if testbed.Must(t, err); len(value) == 0 {
			continue
		}
		compared[source]++
		hidden := source == "cookie"
		want := keytemplate.AppendValue(append(keytemplate.AppendValue([]byte("k:"), string(value), hidden), ':'), answer.header.Get("X-Int"), hidden)
		if got := answer.header.Get("X-Key"); got != string(want) {
			t.Errorf("%s: PHP read %q, and the key is %q, not %q, in %#v", field, value, got, want, r)
		}
	}
	t.Logf("%d requests, %d refused, values compared: %v", count, refused, compared)
	for source, n := range compared {
		if len(compared) < 6 || n < count/200 || refused > count/4 {
			t.Errorf("too few values of %s were compared", source)
		}
	}
}
