//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemlock/idemlock/internal/testbed"
)

// site is the shop under php-fpm, and a store for its gateways.
type site struct {
	*testing.T
	php      *testbed.Process
	redis    *testbed.Redis // nil on the default store
	binary   string
	store    string // the line of the global option
	global   string // other global options
	upstream string // the directives that reach PHP
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	return newShop(t, 12)
}

func newShop(t *testing.T, workers int) *site {
	t.Helper()
	s := &site{T: t, binary: caddyWithRace(t), php: testbed.StartPHP(t, workers)}
	s.upstream = fmt.Sprintf("root * %s\nphp_fastcgi %s", shopRoot, s.php.Addr)
	return s
}

func (s *site) onRedis(config ...string) *site {
	s.redis = testbed.StartRedis(s.T, config...)
	return s.withTimeout(roomy)
}

// roomy is a store's time-out that a busy machine does not use up.
const roomy = "20s"

func (s *site) withTimeout(timeout string) *site {
	s.store = "store redis " + s.redis.URL() + " {\ntimeout " + timeout + "\n}"
	return s
}

func (s *site) behindNginx(extra string) *site {
	s.upstream = "reverse_proxy " + testbed.StartNginxForPHP(s.T, shopRoot, s.php, extra).Addr
	return s
}

// eachSetup runs test on the default store with php_fastcgi, and on Redis with
// reverse_proxy to nginx.
func eachSetup(t *testing.T, test func(*site)) {
	t.Parallel()
	t.Run("local,fastcgi", func(t *testing.T) { test(newSite(t)) })
	t.Run("redis,nginx", func(t *testing.T) { test(newSite(t).onRedis().behindNginx("fastcgi_buffering off;")) })
}

// gateway is a Caddy in front of the site.
type gateway struct {
	*testbed.Gateway
	*testing.T
	site *site
}

func (s *site) newGateway() *gateway {
	return &gateway{testbed.NewGateway(s.T, s.binary), s.T, s}
}

func (g *gateway) config(rules string) string {
	s := g.site
	return g.Config(fmt.Sprintf("%s\nidemlock {\n%s\n}", s.global, s.store), rules+"\n"+s.upstream)
}

func (s *site) gateway(rules string) *gateway {
	s.Helper()
	g := s.newGateway()
	g.Serve(g.config(rules))
	return g
}

// gateways returns two if the store is shared, and otherwise the same one twice.
func (s *site) gateways(rules string) [2]*gateway {
	s.Helper()
	first := s.gateway(rules)
	if s.store == "" {
		return [2]*gateway{first, first}
	}
	return [2]*gateway{first, s.gateway(rules)}
}

func (g *gateway) logged() string { return g.Gateway.Log() }

func (g *gateway) awaitLog(text string) {
	g.Helper()
	testbed.Until(g.T, "the log to say "+text, func() bool { return strings.Contains(g.logged(), text) })
}

func (g *gateway) awaitMetric(want float64, name string, labels ...string) {
	g.Helper()
	testbed.Await(g.T, name, func() error {
		if got := g.Metric(name, labels...); got != want {
			return fmt.Errorf("%v is %v, want %v", labels, got, want)
		}
		return nil
	})
}

// command runs the gateway's binary with its environment.
func (g *gateway) command(args ...string) (string, error) {
	cmd := exec.Command(g.site.binary, args...)
	cmd.Dir, cmd.Env = g.Dir, append(os.Environ(), g.Env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (g *gateway) mustCommand(args ...string) string {
	g.Helper()
	output, err := g.command(args...)
	if err != nil {
		g.Fatalf("caddy %v: %v\n%s", args, err, output)
	}
	return output
}

// rows returns what the shop has appended to a table.
func (s *site) rows(table string) []string {
	content, _ := os.ReadFile(filepath.Join(s.php.Dir, table+".log"))
	return strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
}

func (s *site) wantRows(table string, want int) {
	s.Helper()
	if got := len(s.rows(table)); got != want {
		s.Fatalf("the shop has %d %s, want %d", got, table, want)
	}
}

func (s *site) awaitRows(table string, want int) {
	s.Helper()
	testbed.Until(s.T, fmt.Sprint(want, " ", table), func() bool { return len(s.rows(table)) >= want })
	s.wantRows(table, want)
}

// open lets the scripts go on that wait at a gate.
func (s *site) open(gate string) { s.setFlag("gate-"+gate, true) }

func (s *site) setFlag(name string, on bool) {
	if on {
		testbed.WriteFile(s.T, s.php.Dir, name, "")
	} else {
		testbed.Must(s.T, os.Remove(filepath.Join(s.php.Dir, name)))
	}
}

func (s *site) number(name string) (n int) {
	content, _ := os.ReadFile(filepath.Join(s.php.Dir, name))
	_, _ = fmt.Sscan(string(content), &n)
	return n
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%s", want, text)
		}
	}
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if strings.Contains(text, word) {
			t.Fatalf("%q is in:\n%s", word, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
