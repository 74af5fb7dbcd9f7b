package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// measure is a series of belay's times, and those that it is held against.
type measure struct {
	title, series string
	peers         []peer
}

// peer has a target for the ratio, or none if that is zero.
type peer struct {
	name, series string
	target       float64
}

// belay is to be so many times as fast as this peer, and to take at most so
// many times as long as any other.
const kubernetes = "Kubernetes"

var measures = []measure{
	{"request → published", "request-belay-up-ms", []peer{{"floor", "request-floor-up-ms", 2}, {kubernetes, "request-kubernetes-up-ms", 20}}},
	{"the same with attach", "attach-belay-up-ms", []peer{{"floor", "attach-floor-up-ms", 0}, {kubernetes, "attach-kubernetes-up-ms", 200}}},
	{"delete → unstaged", "request-belay-down-ms", []peer{{"floor", "request-floor-down-ms", 0}, {kubernetes, "request-kubernetes-down-ms", 40}}},
	{"1,000 workloads × 2 volumes, up", "burst-belay-up-ms", []peer{{"floor", "burst-floor-up-ms", 2}}},
	{"1,000 workloads × 2 volumes, down", "burst-belay-down-ms", []peer{{"floor", "burst-floor-down-ms", 2}}},
	{"the same in one request, up", "batch-belay-up-ms", []peer{{"floor", "batch-floor-up-ms", 0}}},
	{"the same in one request, down", "batch-belay-down-ms", []peer{{"floor", "batch-floor-down-ms", 0}}},
	{"beside 10,000 foreign mounts, up", "foreign-with-up-ms", []peer{{"empty host", "foreign-without-up-ms", 1.5}}},
	{"beside 10,000 foreign mounts, down", "foreign-with-down-ms", []peer{{"empty host", "foreign-without-down-ms", 1.5}}},
	{"beside 10,000 mounts of its own, up", "own-with-up-ms", []peer{{"empty host", "own-without-up-ms", 1.5}}},
	{"beside 10,000 mounts of its own, down", "own-with-down-ms", []peer{{"empty host", "own-without-down-ms", 1.5}}},
	{"beside 100 hung volumes, up", "hung-with-up-ms", []peer{{"none hung", "hung-without-up-ms", 1.5}}},
	{"beside 100 hung volumes, down", "hung-with-down-ms", []peer{{"none hung", "hung-without-down-ms", 1.5}}},
}

const belay = "belay"

// lines are belay and its peers.
func (m measure) lines() []peer { return append([]peer{{name: belay, series: m.series}}, m.peers...) }

// costs are those of an idle belay. Each is to stay under its limit, if it has one.
var costs = []struct {
	title, series, unit string
	limit               float64
}{
	{"processor, serve and helper", "idle-cpu-%", "% of a core", 0.2},
	{"memory, serve and helper (PSS)", "idle-pss-MiB", " MiB", 60},
	{"serve alone (RSS)", "idle-serve-rss-MiB", " MiB", 0},
	{"helper alone (RSS)", "idle-helper-rss-MiB", " MiB", 0},
}

const syncSeries = "sync-ms"

// wanted names the series of a whole run.
func wanted() []string {
	names := []string{syncSeries}
	for _, m := range measures {
		for _, p := range m.lines() {
			names = append(names, p.series)
		}
	}
	for _, c := range costs {
		names = append(names, c.series)
	}
	return names
}

// judge returns the cells for a target and whether it was met.
func judge(wording string, target float64, met bool) []string {
	switch {
	case target == 0:
		return []string{"", ""}
	case met:
		return []string{wording, "yes"}
	}
	return []string{wording, "**no**"}
}

func (p peer) compare(ours, theirs series) []string {
	if p.name == kubernetes {
		value, low, high := ratio(theirs, ours)
		cell := fmt.Sprintf("%s× as fast (%s–%s)", figure(value), figure(low), figure(high))
		return append([]string{cell}, judge("≥ "+figure(p.target), p.target, value >= p.target)...)
	}
	value, low, high := ratio(ours, theirs)
	cell := fmt.Sprintf("%.2f× as long (%.2f–%.2f)", value, low, high)
	return append([]string{cell}, judge("≤ "+figure(p.target), p.target, value <= p.target)...)
}

// markdown leaves out what was not measured.
func (r results) markdown() string {
	times := [][]string{{"measure", "belay, ms", "peer", "peer, ms", "ratio", "target", "met"}}
	for _, m := range measures {
		for _, p := range m.peers {
			if ours, theirs := r.Samples[m.series], r.Samples[p.series]; len(ours) > 0 && len(theirs) > 0 {
				times = append(times, append([]string{m.title, ours.spread(""), p.name, theirs.spread("")}, p.compare(ours, theirs)...))
			}
		}
	}
	idle := [][]string{{"idle with 1,000 volumes", "belay", "target", "met"}}
	for _, c := range costs {
		if s := r.Samples[c.series]; len(s) > 0 {
			idle = append(idle, append([]string{c.title, s.spread(c.unit)}, judge("< "+figure(c.limit), c.limit, s.median() < c.limit)...))
		}
	}
	text := table(times) + table(idle)
	for _, line := range r.About {
		text += "- " + line + "\n"
	}
	if s := r.Samples[syncSeries]; len(s) > 0 {
		text += "- one sync of the disk: " + s.spread(" ms") + "\n"
	}
	return text
}

// table pads its cells, so that it also reads well in a terminal.
func table(rows [][]string) string {
	if len(rows) == 1 {
		return ""
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var text strings.Builder
	for n, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				text.WriteString("|" + strings.Repeat("-", width+2))
			}
			text.WriteString("|\n")
		}
	}
	return text.String() + "\n"
}
