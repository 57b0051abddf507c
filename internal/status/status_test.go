package status_test

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/idemlock/idemlock/internal/policy"
	"github.com/idemlock/idemlock/internal/status"
)

func TestChartCoversTheLastHour(t *testing.T) {
	now := time.Now()
	timeline := status.NewTimeline(now)
	for range 120 {
		now = now.Add(time.Minute)
		timeline.Advance(now)
		timeline.Add(policy.Replayed)
	}
	page := httptest.NewRecorder()
	if err := status.Write(page, status.Page{Timeline: timeline}); err != nil {
		t.Fatal(err)
	}
	if text := page.Body.String(); !strings.Contains(text, "replayed <b>60</b>") || !strings.Contains(text, "1h ago") || strings.Count(text, "<rect") != 60 {
		t.Error(text)
	}
}

func TestKeyCannotDriveTheTerminal(t *testing.T) {
	var out strings.Builder
	if err := status.PrintLocks(&out, status.Locks{Locks: []status.Lock{{Key: "a\x1b[2J\n"}}}); err != nil || !strings.Contains(out.String(), `"a\x1b[2J\n"`) {
		t.Errorf("%q, %v", out.String(), err)
	}
}
