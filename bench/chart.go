package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// panel is one group of bars.
type panel struct {
	title  string
	names  []string
	values []float64
}

var (
	libraryPanel = &panel{title: "Acquire and release on Redis, a second (64 goroutines)"}
	gatewayPanel = &panel{title: "Requests a second to a trivial upstream (64 connections)"}
)

func (p *panel) add(name string, value float64) {
	p.names, p.values = append(p.names, name), append(p.values, value)
}

func drawChart() []byte {
	const width, left, longest, line = 720, 170, 470, 24
	var bars bytes.Buffer
	y := 0
	for _, p := range []*panel{libraryPanel, gatewayPanel} {
		y += line + 8
		fmt.Fprintf(&bars, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, p.title)
		for i, name := range p.names {
			y += line
			length, colour := p.values[i]/slices.Max(p.values)*longest, "#9ca3af"
			if name == ours || strings.HasPrefix(name, "lock,") || strings.HasPrefix(name, "once,") {
				colour = "#1d4ed8"
			}
			fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, name)
			fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/>`, left, y-13, length, colour)
			fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%s</text>`+"\n", left+length+6, y, humanize.Comma(int64(p.values[i]+0.5)))
		}
		y += 8
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#111827">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+8, &bars)
}
