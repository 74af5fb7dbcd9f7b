//go:build system

package soak

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
)

// gauge is a quantity that must be flat from one rest to the next.
type gauge struct {
	name string
	read func() (int, error)
	// slack is how far it may rise above its baseline, however long the run.
	slack    int
	ofHelper bool

	samples  []int
	baseline int
	warm     bool
}

type gauges struct {
	*rig
	all   []*gauge
	times []time.Duration
}

func newGauges(r *rig) *gauges {
	status := func(pid func() int, field string) func() (int, error) {
		return func() (int, error) { return procStatus(pid(), field) }
	}
	size := func(name string) func() (int, error) {
		return func() (int, error) {
			info, err := os.Stat(filepath.Join(r.Root, name))
			if err != nil {
				return 0, err
			}
			return int(info.Size() >> 10), nil
		}
	}
	server := func() int { return r.server.Pid }
	// Go keeps the threads, and bbolt the pages, of its busiest moment.
	spareThreads := len(kinds) + 3*churners // one for each volume
	return &gauges{rig: r, all: []*gauge{
		{name: "serve descriptors", read: func() (int, error) { return descriptors(server()) }},
		// A scrape counts its own, which are a few more or less each time.
		{name: "serve goroutines", read: serveGoroutines, slack: 3},
		{name: "serve threads", read: status(server, "Threads"), slack: spareThreads},
		{name: "serve live heap KiB", read: liveHeap, slack: 1 << 10},
		{name: "serve memory KiB", read: status(server, "RssAnon"), slack: 8 << 10},
		{name: "helper descriptors", ofHelper: true, read: func() (int, error) { return descriptors(r.helper()) }},
		// These include the runtime's own, some of which start late.
		{name: "helper goroutines", ofHelper: true, read: func() (int, error) { return goroutines(r.helper()) }, slack: 6},
		{name: "helper threads", ofHelper: true, read: status(r.helper, "Threads"), slack: spareThreads},
		{name: "helper memory KiB", ofHelper: true, read: status(r.helper, "RssAnon"), slack: 8 << 10},
		{name: "store.db KiB", read: size(layout.Store), slack: 512},
		{name: "journal.db KiB", read: size(layout.Journal), slack: 512},
		{name: "paths/ files", read: func() (int, error) {
			entries, err := os.ReadDir(filepath.Join(r.Root, layout.Paths))
			return len(entries), err
		}},
	}}
}

func scrape() (string, error) {
	scraper := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}, Timeout: patience}
	response, err := scraper.Get("http://" + metricsAddress + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

func serveGoroutines() (int, error) {
	text, err := scrape()
	if err != nil {
		return 0, err
	}
	return valueOf(text, "go_goroutines ")
}

// liveHeap gives the least size of serve's heap over two collections, which the
// garbage of the scrapes brings about.
func liveHeap() (int, error) {
	least, first := math.MaxInt, math.MaxInt
	for {
		text, scrapeErr := scrape()
		heap, heapErr := valueOf(text, "go_memstats_heap_alloc_bytes ")
		collections, err := valueOf(text, "go_gc_duration_seconds_count ")
		if err := cmp.Or(scrapeErr, heapErr, err); err != nil {
			return 0, err
		}
		if least, first = min(least, heap), min(first, collections); collections > first+2 {
			return least >> 10, nil
		}
	}
}

// check samples each gauge after a round, and waits for it to be back at its baseline.
func (gs *gauges) check(s stage, at time.Duration) {
	gs.t.Helper()
	sandbox.Eventually(gs.t, gs.connected)
	gs.api.Close()
	gs.times = append(gs.times, at)
	for _, g := range gs.all {
		g.samples = append(g.samples, 0)
	}
	sandbox.Eventually(gs.t, func() error {
		var errs []error
		for _, g := range gs.all {
			errs = append(errs, g.sample())
		}
		return errors.Join(errs...)
	})
	for _, g := range gs.all {
		if !g.warm && !s.killsServe && (!g.ofHelper || !s.killsHelper) {
			g.warm, g.baseline = true, g.samples[len(g.samples)-1]
		}
	}
}

// connected keeps a driver's connection from being missed in a baseline.
func (r *rig) connected() error {
	list, err := r.api.Drivers().List(r.ctx, client.Query{})
	for name := range r.drivers {
		if !slices.ContainsFunc(list.Items, func(d api.Driver) bool { return d.Name == name && d.Status.State == api.StateReady }) {
			err = errors.Join(err, fmt.Errorf("driver %s is not connected", name))
		}
	}
	return err
}

func (g *gauge) sample() error {
	value, err := g.read()
	// Where nothing is allowed for, what is still closing must not get into the baseline.
	for i := 0; i < 10 && g.slack == 0 && err == nil; i++ {
		time.Sleep(5 * time.Millisecond)
		var again int
		again, err = g.read()
		value = min(value, again)
	}
	g.samples[len(g.samples)-1] = value
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", g.name, err)
	case g.warm && value > g.baseline+g.slack:
		return fmt.Errorf("grown: %s from %d to %d", g.name, g.baseline, value)
	default:
		return nil
	}
}

func (gs *gauges) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	fmt.Fprint(table, "at rest, after seconds\tlimit")
	for _, at := range gs.times {
		fmt.Fprintf(table, "\t%.0f", at.Seconds())
	}
	for _, g := range gs.all {
		fmt.Fprintf(table, "\n%s\t%d+%d", g.name, g.baseline, g.slack)
		for _, value := range g.samples {
			fmt.Fprintf(table, "\t%d", value)
		}
	}
	table.Flush()
	return text.String()
}
