package payload

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idemlock/idemlock/internal/glob"
	"github.com/idemlock/idemlock/internal/php"
)

// Ignore holds the patterns of fields that do not count, by source. A pattern
// also covers whatever is nested in a field that it matches.
type Ignore map[php.Source][][]string

// ParseIgnore reads names such as form.nonce, in which * stands for any text.
func ParseIgnore(names []string) (Ignore, error) {
	ignore := Ignore{}
	for _, name := range names {
		f, err := php.ParseField(strings.Trim(name, "{}"))
		if errors.Is(err, php.ErrNoSource) {
			return nil, fmt.Errorf("%s: start it with json, form, xml, query, cookie, header or param, as in form.nonce", name)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		sources := []php.Source{f.Source}
		if f.Source == php.Param {
			sources = []php.Source{php.Query, php.Cookie, php.Form, php.JSON}
		}
		for _, source := range sources {
			pattern := slices.Clone(f.Path)
			if source != php.JSON && source != php.XML {
				pattern[0] = topName(source, pattern[0])
			}
			ignore[source] = append(ignore[source], pattern)
		}
	}
	return ignore, nil
}

func topName(source php.Source, name string) string {
	if source == php.Header {
		name = strings.ReplaceAll(php.Lower(name), "-", "_")
	}
	return php.NamePath(name)[0]
}

func (ig Ignore) has(source php.Source) bool { return len(ig[source]) > 0 }

// AffectsCaller reports whether any cookie or header is ignored.
func (ig Ignore) AffectsCaller() bool { return ig.has(php.Cookie) || ig.has(php.Header) }

// Name reports whether a cookie or a header, by the name it was sent with, is ignored.
func (ig Ignore) Name(source php.Source, name string) bool {
	if !ig.has(source) {
		return false
	}
	if source == php.Header {
		return ig.matches(source, []string{topName(source, name)})
	}
	return ig.matches(source, php.NamePath(name))
}

func (ig Ignore) matches(source php.Source, field []string) bool {
	return slices.ContainsFunc(ig[source], func(pattern []string) bool {
		return len(pattern) <= len(field) && slices.EqualFunc(pattern, field[:len(pattern)], glob.Match)
	})
}
