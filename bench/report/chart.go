package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart has a background of its own, since a page need not be in the
// reader's colour scheme.
const chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12">
<title>belay beside its peers</title>
<style>
.page{fill:#fff} .rule{fill:#e1e4e8} .plain{fill:#24292f} .belay{fill:#0860ca} .kubernetes{fill:#b34700} .other{fill:#636c76}
@media (prefers-color-scheme:dark){.page{fill:#0d1117} .rule{fill:#2a3038} .plain{fill:#e6edf3} .belay{fill:#58a6ff} .kubernetes{fill:#f0883e} .other{fill:#9ba4ae}}
</style>
<rect class="page" width="%[1]d" height="%[2]d" rx="6"/>
<text class="plain" x="12" y="22" font-weight="bold">From the request to the driver's timestamp: median and quartiles, logarithmic scale</text>
`

// The layout, in pixels.
const (
	width, left, right = 900, 280, 750
	top, line, gap     = 54, 15, 10
)

// chart draws every series of times as a dot on a bar that spans its quartiles.
func (r results) chart() string {
	least, most, height := math.Inf(1), math.Inf(-1), top+gap
	for _, m := range measures {
		height += gap
		for _, p := range m.lines() {
			s := r.Samples[p.series]
			least, most = min(least, s.quantile(0.25)), max(most, s.quantile(0.75))
			height += line
		}
	}
	first, last := math.Floor(math.Log10(least)), math.Floor(math.Log10(most))+1
	x := func(ms float64) float64 { return left + (right-left)*(math.Log10(ms)-first)/(last-first) }

	var svg strings.Builder
	fmt.Fprintf(&svg, chartHead, width, height)
	for power := first; power <= last; power++ {
		ms := math.Pow(10, power)
		fmt.Fprintf(&svg, `<rect class="rule" x="%.1f" y="%d" width="1" height="%d"/><text class="other" x="%.1[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n",
			x(ms), top, height-top-gap, top-6, duration(ms))
	}
	y := top
	for _, m := range measures {
		fmt.Fprintf(&svg, `<rect class="rule" x="12" y="%d" width="%d" height="1"/><text class="plain" x="12" y="%d">%s</text>`+"\n",
			y, width-24, y+line+2, html.EscapeString(m.title))
		for _, p := range m.lines() {
			y += line
			s, class := r.Samples[p.series], strings.ToLower(p.name)
			if p.name != belay && p.name != kubernetes {
				class = "other"
			}
			low, high := x(s.quantile(0.25)), x(s.quantile(0.75))
			fmt.Fprintf(&svg, `<g class="%s"><rect x="%.1f" y="%d" width="%.1f" height="2"/><circle cx="%.1f" cy="%d" r="4"/><text x="%.1f" y="%d">%s %s</text></g>`+"\n",
				class, low, y-3, high-low, x(s.median()), y-2, high+9, y+2, p.name, duration(s.median()))
		}
		y += gap
	}
	return svg.String() + "</svg>\n"
}

func duration(ms float64) string {
	if ms >= 1000 {
		return figure(ms/1000) + " s"
	}
	return figure(ms) + " ms"
}
