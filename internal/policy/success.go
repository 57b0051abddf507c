package policy

import (
	"net/http"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/idemlock/idemlock/internal/glob"
)

// Success narrows what counts as one. Every condition must hold.
type Success struct {
	Status []int // any of them; 2 and 3 stand for their classes
	Body   *regexp.Regexp
	JSON   map[string][]string // gjson paths, each with the values it may have
	Header map[string][]string // names, each with the patterns it may match
}

// NeedsBody reports whether MatchesBody can be false. s may be nil.
func (s *Success) NeedsBody() bool { return s != nil && (s.Body != nil || len(s.JSON) > 0) }

// MatchesHead checks the status and the header. s may be nil.
func (s *Success) MatchesHead(status int, header http.Header) bool {
	if s == nil {
		return true
	}
	for name, patterns := range s.Header {
		if !slices.ContainsFunc(header.Values(name), func(value string) bool { return glob.Any(patterns, value) }) {
			return false
		}
	}
	return len(s.Status) == 0 || slices.Contains(s.Status, status) || slices.Contains(s.Status, status/100)
}

// MatchesBody checks the decoded body.
func (s *Success) MatchesBody(body []byte) bool {
	for path, values := range s.JSON {
		found := gjson.GetBytes(body, path)
		if !found.Exists() || !slices.Contains(values, found.String()) && !slices.Contains(values, found.Raw) {
			return false
		}
	}
	return s.Body == nil || s.Body.Match(body)
}
