package caddymodule

import (
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/idemlock/idemlock/internal/guard"
	"github.com/idemlock/idemlock/internal/policy"
)

// link gives each once rule what depends on where it stands among the routes.
// A handler cannot see that while it is provisioned, and apps start in any
// order, so it runs on the first request.
func (a *App) link() {
	for _, server := range a.http.Servers {
		linkRoutes(server.Routes, 0, 0)
		if server.Errors != nil {
			linkRoutes(server.Errors.Routes, 0, 0)
		}
		for _, route := range server.NamedRoutes {
			linkRoutes(caddyhttp.RouteList{*route}, 0, 1)
		}
	}
}

// linkRoutes ranks rules by the longest path that leads to them, then by their
// depth, and then by their own matcher.
func linkRoutes(routes caddyhttp.RouteList, enclosing, depth int) {
	var neighbours []*guard.Once // the rules directly before this one
	for _, route := range routes {
		own := specificity(route.MatcherSets)
		longest := enclosing
		if own > anyMatcher {
			longest = max(longest, own)
		}
		for _, handler := range route.Handlers {
			o, isOnce := handler.(*Once)
			if !isOnce {
				if sub, ok := handler.(*caddyhttp.Subroute); ok {
					linkRoutes(sub.Routes, longest, depth+1)
				}
				neighbours = nil
				continue
			}
			once := o.guard.Once
			once.Rank = min(longest, 1<<11-1)<<19 | min(depth, 1<<8-1)<<11 | min(own, 1<<11-1)
			if o.Window == nil && own > 0 {
				once.Window = policy.DefaultWindow
			}
			for _, earlier := range neighbours {
				if earlier.Rank < once.Rank {
					earlier.Rivals = append(earlier.Rivals, guard.Rival{Rule: o.guard, Matches: matches(route.MatcherSets)})
				}
			}
			neighbours = append(neighbours, once)
		}
	}
}

func matches(sets caddyhttp.MatcherSets) func(*http.Request) bool {
	return func(r *http.Request) bool {
		match, _ := sets.AnyMatchWithError(r) // the error comes again at the rival's own route
		return match
	}
}

// anyMatcher is the specificity of a matcher that has no single path.
const anyMatcher = 1

// specificity orders matchers as Caddy orders handle blocks.
func specificity(sets caddyhttp.MatcherSets) int {
	if len(sets) != 1 {
		return min(len(sets), anyMatcher)
	}
	for _, matcher := range sets[0] {
		var path string
		switch m := matcher.(type) {
		case *MatchScript:
			path = m.Path
		case *caddyhttp.MatchPath:
			if len(*m) == 1 {
				path = (*m)[0]
			}
		}
		if prefix, open := strings.CutSuffix(path, "*"); open && prefix != "" {
			return 2 * len(prefix)
		} else if prefix != "" {
			return 2*len(path) + 1
		}
	}
	return anyMatcher
}
