package report

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/policy"
)

var likeAWebhook = regexp.MustCompile(`(?i)notif|hook|callback|\bipn\b`)

// script is the same for the paths that one matcher takes, as /shop and /shop/index.php.
func (r Row) script() string {
	return strings.TrimSuffix(strings.TrimSuffix(r.Path, php.FrontController), "/")
}

// covers reports whether a rule for r would also apply to other.
func (r Row) covers(other Row) bool {
	return r.Host == other.Host && r.script() == other.script() && (r.Route == "" || r.Route == other.Route)
}

func propose(rows []Row) string {
	byHost := map[string]string{}
	var done []Row
	for _, row := range rows {
		// A path that is all ids would match most of the site.
		if !row.proposed || row.Path != "/" && strings.Trim(row.Path, "/*") == "" ||
			slices.ContainsFunc(done, func(d Row) bool { return d.covers(row) }) ||
			slices.ContainsFunc(rows, func(p Row) bool { return p.Polling && row.covers(p) }) {
			continue
		}
		done = append(done, row)
		byHost[row.Host] += row.rule(rows)
	}
	var text strings.Builder
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		fmt.Fprintf(&text, "# In the site block of %s\n%s", host, byHost[host])
	}
	return text.String()
}

func (r Row) rule(all []Row) string {
	var options string
	if name, value, ok := strings.Cut(r.Route, "="); ok {
		options += fmt.Sprintf("\tname %s?%s\n\tonly {query.%s} %s\n", r.Path, r.Route, name, value)
	}
	if !slices.Contains([]string{"POST", "PUT", "PATCH", "DELETE", "*"}, r.Method) {
		options += "\tmethods " + r.Method + "\n"
	}
	// A trailing * also matches deeper paths.
	prefix, open := strings.CutSuffix(r.Path, "*")
	for _, p := range all {
		if open && p.Polling && p.Host == r.Host && strings.HasPrefix(p.Path, prefix) {
			options += "\tskip {path} " + p.Path + "\n"
		}
	}
	if r.window > policy.DefaultWindow {
		options += fmt.Sprintf("\twindow %v\n", r.window)
	}
	rule := "once " + r.Path
	if options != "" {
		rule += " {\n" + options + "}"
	}
	if likeAWebhook.MatchString(r.Path + " " + r.Route) {
		rule = "# A webhook also needs a key, remember and success: see recipes/stripe-notice.caddyfile.\n" + rule
	}
	return rule + "\n"
}
