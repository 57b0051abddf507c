package payload

import (
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/wire"
)

// canonicalJSON rewrites valid JSON so that spacing and member order do not
// show. It reads each byte once; walking with gjson would read it once per level.
type canonicalJSON struct {
	rest    string
	out     []byte
	members []member // of the objects that are open
	scratch []byte
	ignore  Ignore
	path    []string // kept only if something is ignored
}

type member struct {
	name     string
	from, to int // its value in out
}

// maxInline is the longest object that is not replaced by its digest. Replacing
// them keeps a deep one from being copied at every level.
const maxInline = 256

func digestJSON(text string, ignore Ignore) (digest.Sum, error) {
	text, err := php.CheckJSON(text)
	if err != nil {
		return digest.Sum{}, err
	}
	c := canonicalJSON{rest: text, out: make([]byte, 0, min(len(text)+16, 64<<10)), members: make([]member, 0, 8)}
	if ignore.has(php.JSON) {
		c.ignore = ignore
	}
	c.value()
	return digest.Of(c.out), nil
}

// next skips what separates values, and returns the byte after it.
func (c *canonicalJSON) next() byte {
	for c.rest[0] <= ' ' || c.rest[0] == ',' || c.rest[0] == ':' {
		c.rest = c.rest[1:]
	}
	return c.rest[0]
}

func (c *canonicalJSON) take(n int) (taken string) {
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

func (c *canonicalJSON) value() {
	switch c.next() {
	case '{':
		c.object()
	case '[':
		c.out = append(c.out, c.take(1)...)
		for i := 0; c.next() != ']'; i++ {
			name := ""
			if c.ignore != nil {
				name = strconv.Itoa(i)
			}
			c.item(name)
		}
		c.out = append(c.out, c.take(1)...)
	case '"':
		c.out = append(c.out, c.take(php.JSONStringLen(c.rest))...)
	default:
		end := 1
		for end < len(c.rest) && c.rest[end] > ' ' && c.rest[end] != ',' && c.rest[end] != ']' && c.rest[end] != '}' {
			end++
		}
		c.out = append(append(c.out, c.take(end)...), ',')
	}
}

// item reads a value, and reports whether it counts.
func (c *canonicalJSON) item(name string) bool {
	if c.ignore == nil {
		c.value()
		return true
	}
	from := len(c.out)
	c.path = append(c.path, name)
	c.value()
	ignored := c.ignore.matches(php.JSON, c.path)
	if c.path = c.path[:len(c.path)-1]; ignored {
		c.out = c.out[:from]
	}
	return !ignored
}

func (c *canonicalJSON) object() {
	start, outer := len(c.out), len(c.members)
	for c.take(1); c.next() != '}'; {
		quoted := c.take(php.JSONStringLen(c.rest))
		m := member{name: quoted[1 : len(quoted)-1], from: len(c.out)}
		if strings.Contains(m.name, `\`) {
			// gjson gives every unpaired surrogate the same replacement.
			if m.name = gjson.Parse(quoted).Str; strings.Contains(m.name, "\ufffd") {
				m.name = "\xff" + quoted
			}
		}
		if c.item(m.name) {
			m.to = len(c.out)
			c.members = append(c.members, m)
		}
	}
	c.take(1)

	// Repeated members keep their order, since the last one wins.
	members := c.members[outer:]
	slices.SortFunc(members, func(a, b member) int {
		if order := strings.Compare(a.name, b.name); order != 0 {
			return order
		}
		return a.from - b.from
	})
	sorted := wire.AppendInt(append(slices.Grow(c.scratch[:0], maxInline), '{'), len(members))
	for _, m := range members {
		sorted = append(wire.AppendText(sorted, m.name), c.out[m.from:m.to]...)
	}
	c.scratch, c.members = sorted, c.members[:outer]
	if len(sorted) > maxInline {
		sum := digest.Of(sorted)
		sorted = append(append(sorted[:0], '#'), sum[:]...)
	}
	c.out = append(c.out[:start], sorted...)
}
