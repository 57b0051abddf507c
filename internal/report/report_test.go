package report_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemlock/idemlock/internal/digest"
	"github.com/idemlock/idemlock/internal/report"
)

func visit(r *report.Report, target string, pauses ...time.Duration) {
	path, query, _ := strings.Cut(target, "?")
	e := report.NewEndpoint("once", "shop", "POST", path, query)
	for _, pause := range pauses {
		time.Sleep(pause)
		r.End(r.Begin(target, digest.Sum{}), &e, true)
	}
}

func TestProposals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const s = time.Second
		r := report.New()
		visit(r, "/orders/17/pay", 0, s/5)
		visit(r, "/orders/8e03978e-40d5-43e8-bc93-6894a57f9324/pay", 0, s/5)
		visit(r, "/slow.php", 0, 6*s)
		visit(r, "/rare.php", 0, time.Minute)
		visit(r, "/ajax.php?action=save&token=hush", 0, s)
		visit(r, "/ajax.php?action=heartbeat", 0, 5*s, 5*s, 5*s, 5*s)
		visit(r, "/", 0, s)
		visit(r, "/index.php?action=poll", 0, 5*s, 5*s, 5*s, 5*s)
		want := "# In the site block of shop\nonce /orders/*/pay\nonce /ajax.php {\n\tname /ajax.php?action=save\n\tonly {query.action} save\n}\nonce /slow.php {\n\twindow 7s\n}\n"
		if got := r.Summary().Caddyfile; got != want {
			t.Errorf("got\n%s", got)
		}

		r.Reloaded()
		visit(r, "/notify.php", 0, s)
		if got := r.Summary().Caddyfile; strings.Count(got, "once ") != 1 || !strings.Contains(got, "# A webhook") {
			t.Errorf("after a reload, got\n%s", got)
		}
	})
}

func TestMemoryIsBoundedAndDuplicatesStay(t *testing.T) {
	r := report.New()
	visit(r, "/pay", 0, 0)
	for i := range 20_000 {
		visit(r, "/"+strings.Map(func(c rune) rune { return c - '0' + 'a' }, fmt.Sprint(i)), 0)
	}
	if s := r.Summary(); len(s.Endpoints) > report.MaxEndpoints || s.Evicted == 0 || s.Endpoints[0].Path != "/pay" {
		t.Errorf("%d endpoints, the first %v", len(s.Endpoints), s.Endpoints[0])
	}
}

func FuzzEndpointIsSafeToPaste(f *testing.F) {
	f.Add("a }\nrespond", "/x {env.A}/\"", "action=a%0Ab")
	f.Add("shop", "/reset/Zk3xQ9mPw2LrT8vB", "r=site/login")
	f.Fuzz(func(t *testing.T, host, path, query string) {
		e := report.NewEndpoint("", host, "POST", path, query)
		text := e.Host + e.Path + e.Route
		if len(text) > 1000 || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > 'z' || strings.ContainsRune("\"`#<\\", c) }) {
			t.Fatalf("got %+v", e)
		}
	})
}
