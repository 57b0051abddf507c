package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/idemlock/idemlock/internal/report"
)

// table is rows of cells. The first row is the heading.
type table [][]string

// printable quotes text that could move a terminal's cursor. Other programs'
// keys can hold anything.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

func lockTable(locks Locks) table {
	t := table{{"Key", "Rule", "Age", "Gateway", "Waiters"}}
	for _, l := range locks.Locks {
		age := "-"
		if l.AgeMillis != nil {
			age = span(l.Age().Round(100 * time.Millisecond))
		}
		t = append(t, []string{printable(l.Key), printable(cmp.Or(l.Rule, "(another program)")), age, printable(cmp.Or(l.Gateway, "-")), strconv.Itoa(l.Waiters)})
	}
	return t
}

// endpointTable has the endpoints with duplicates or missing fields.
func endpointTable(s report.Summary, limit int) table {
	t := table{{"Endpoint", "Rule", "Observed", "Overlapping", "Just after", "Stopped", "Gap p50", "Gap p95", "Missing", "Note"}}
	gap := func(millis int64) string {
		if millis == 0 {
			return "-"
		}
		return "≤" + span(time.Duration(millis)*time.Millisecond)
	}
	for _, r := range s.Endpoints {
		if r.Duplicates()+r.Missing == 0 || len(t) > limit {
			continue
		}
		missing, note := "-", ""
		if r.Missing > 0 {
			missing = fmt.Sprintf("%.3g%%", 100*float64(r.Missing)/float64(r.Requests))
		}
		if r.Polling {
			note = "polling"
		}
		t = append(t, []string{
			r.Target(), r.Rule, humanize.Comma(r.Requests), humanize.Comma(r.Overlapping), humanize.Comma(r.JustAfter),
			humanize.Comma(r.Stopped), gap(r.GapMedian), gap(r.GapP95), missing, note,
		})
	}
	return t
}
