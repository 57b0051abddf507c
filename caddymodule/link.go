package caddymodule

import (
	"net/http"
	"slices"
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
		var all ranker
		all.rank(server.Routes, nil, 0, 0)
		if server.Errors != nil {
			all.rank(server.Errors.Routes, nil, 0, 0)
		}
		for _, route := range server.NamedRoutes {
			all.rank(caddyhttp.RouteList{*route}, slices.Clone(all), 0, 1)
		}
	}
	a.linkStores()
}

// linkStores tells each once rule where else a caller's earlier write may be remembered.
func (a *App) linkStores() {
	byPayload := map[*pooledStore]guard.Host{}
	for _, r := range a.rules {
		if once := r.guard.Once; once != nil && !r.Observe && len(r.guard.Keys) == 0 && !once.HeaderRequired {
			byPayload[r.store.pooled] = r.guard.Host
		}
	}
	for _, r := range a.rules {
		for store, host := range byPayload {
			if once := r.guard.Once; once != nil && (r.Observe || store != r.store.pooled) {
				once.Elsewhere = append(once.Elsewhere, host)
			}
		}
	}
}

// ranker holds the rules that it has ranked.
type ranker []*guard.Once

// rank ranks rules by the longest path that leads to them, then by their depth,
// and then by their own matcher. It takes the rules that a request may have met
// before these routes, and returns those that it may have met after them.
func (k *ranker) rank(routes caddyhttp.RouteList, met []*guard.Once, enclosing, depth int) []*guard.Once {
	neighbours := len(met) // from here on, met are directly before the next rule
	for _, route := range routes {
		own, before := specificity(route.MatcherSets), len(met)
		longest := enclosing
		if own > anyMatcher {
			longest = max(longest, own)
		}
		for _, handler := range route.Handlers {
			o, isOnce := handler.(*Once)
			if !isOnce {
				if sub, ok := handler.(*caddyhttp.Subroute); ok {
					met = k.rank(sub.Routes, met, longest, depth+1)
				}
				neighbours = len(met)
				continue
			}
			once := o.guard.Once
			once.Rank = min(longest, 1<<11-1)<<19 | min(depth, 1<<8-1)<<11 | min(own, 1<<11-1)
			if o.Window == nil && own > 0 {
				once.Window = policy.DefaultWindow
			}
			for i, earlier := range met {
				if earlier.Rank < once.Rank && i >= neighbours {
					earlier.Rivals = append(earlier.Rivals, guard.Rival{Rule: o.guard, Matches: matches(route.MatcherSets)})
				} else if earlier.Rank < once.Rank {
					earlier.MayStandDown = true
				}
			}
			met, *k = append(met, once), append(*k, once)
		}
		if route.Terminal {
			met, neighbours = met[:before], min(neighbours, before)
		}
	}
	return met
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
