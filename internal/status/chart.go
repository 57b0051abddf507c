package status

import (
	"fmt"
	"strings"
	"time"
)

// The plot's size, in the units of the page's SVG.
const (
	plotWidth  = 900.0
	plotHeight = 180.0
	minBars    = 30
	maxBars    = 60
)

// chart is stacked bars, ready to draw.
type chart struct {
	Bars        []bar
	Legend      []legend
	Top         int64 // the count at the top of the plot
	Per, Span   string
	Total       int64
	HalfOfTop   int64
	WidthOfBars float64
}

type bar struct {
	Series       int
	X, Y, Height float64
	Title        string
}

type legend struct {
	Name  string
	Total int64
}

func newChart(steps []counts) chart {
	perBar := (len(steps) + maxBars - 1) / maxBars
	columns := make([]counts, max((len(steps)+perBar-1)/perBar, minBars))
	c := chart{
		Legend: make([]legend, seriesCount), WidthOfBars: 0.8 * plotWidth / float64(len(columns)),
		Per: span(time.Duration(perBar) * step), Span: span(time.Duration(perBar*len(columns)) * step),
	}
	var tallest int64
	heights := make([]int64, len(columns))
	for i, s := range steps {
		at := len(columns) - 1 - (len(steps)-1-i)/perBar
		for series, n := range s {
			columns[at][series] += n
			heights[at] += n
			c.Legend[series] = legend{seriesNames[series], c.Legend[series].Total + n}
			c.Total += n
		}
		tallest = max(tallest, heights[at])
	}
	c.Top = roundUp(tallest)
	c.HalfOfTop = c.Top / 2
	for i, column := range columns {
		y := plotHeight
		for series, n := range column {
			if height := plotHeight * float64(n) / float64(c.Top); n > 0 {
				y -= height
				c.Bars = append(c.Bars, bar{series, plotWidth * float64(i) / float64(len(columns)), y, height, fmt.Sprintf("%d %s", n, seriesNames[series])})
			}
		}
	}
	return c
}

// roundUp returns a round, even number that is at least n.
func roundUp(n int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, lead := range []int64{2, 4, 6, 8, 10} {
			if lead*power >= n {
				return lead * power
			}
		}
	}
}

// span writes a duration without its zero parts.
func span(d time.Duration) string {
	text := d.String()
	for _, zeros := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zeros) {
			text = text[:len(text)-2]
		}
	}
	return text
}
