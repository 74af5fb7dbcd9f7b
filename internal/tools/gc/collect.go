package gc

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// Outcome is what became of a sandbox.
type Outcome string

const (
	// Removed is gone, or in a dry run would be.
	Removed Outcome = "removed"
	// Blocked has expired or is of unknown age, and was kept for the reasons given.
	Blocked Outcome = "kept"
	// Recent has not expired.
	Recent Outcome = "recent"
	// Excluded matches a pattern of Keep.
	Excluded Outcome = "excluded"
	// Spared has expired, but there was room enough.
	Spared Outcome = "spared"

	vanished Outcome = ""
)

// Sandbox is one child of the directory.
type Sandbox struct {
	Path    string  `json:"path"`
	Outcome Outcome `json:"outcome"`
	// Modified is when anything in the sandbox last changed. For a recent sandbox
	// it is the first change that was found to be too new.
	Modified  time.Time `json:"modified,omitzero"`
	Freed     int64     `json:"freedBytes"`
	Unmounted []string  `json:"unmounted,omitempty"`
	Kept      []Kept    `json:"kept,omitempty"`
}

// Report is the result of one run.
type Report struct {
	// Sandboxes is in the order of their paths.
	Sandboxes []Sandbox `json:"items"`
	Freed     int64     `json:"freedBytes"`
	// Short is how much is missing to MinFree.
	Short int64 `json:"shortBytes,omitempty"`
	// Unseen says why some processes could not be checked.
	Unseen string `json:"unseen,omitempty"`
}

// Collector collects the children of a directory. Runs must not overlap.
type Collector struct {
	Dir       string
	OlderThan time.Duration
	// MinFree, unless zero, ends a run once that much space is available.
	MinFree Space
	// Keep holds patterns, as for path.Match, of names to leave alone.
	Keep            []string
	Unmount, DryRun bool
	// Declared, if set, is asked at each run for the paths whose sandboxes must be kept.
	Declared func(context.Context) ([]Declared, error)
	// Done, if set, is told of each sandbox as soon as it is settled, one at a time.
	Done func(Sandbox)

	// now replaces the clock in tests, which cannot give a file an old ctime.
	now func() time.Time
	// working holds the names that a goroutine, of this run or an earlier one, has yet to finish.
	working sync.Map
}

// run is the state of one Run.
type run struct {
	*Collector
	dir    int
	prefix string
	// What has not changed since cutoff has expired.
	started, cutoff time.Time
	snapshots       snapshotCache
	// declared holds, by name, the sandboxes that a root keeps data in.
	declared map[string]Kept

	mu     sync.Mutex
	report Report
}

// Run makes one pass. A sandbox that it keeps is in the report, and is no error.
func (c *Collector) Run(ctx context.Context) (Report, error) {
	r := &run{Collector: c, prefix: strings.TrimRight(c.Dir, "/") + "/"}
	r.started = time.Now()
	if c.now != nil {
		r.started = c.now()
	}
	r.cutoff = r.started.Add(-c.OlderThan)
	r.report.Sandboxes = []Sandbox{}
	var err error
	r.dir, err = treewalk.OpenBase(c.Dir)
	if err != nil {
		return r.report, &os.PathError{Op: "open", Path: c.Dir, Err: err}
	}
	defer unix.Close(r.dir)
	if err := checkDir(r.dir, c.Dir); err != nil {
		return r.report, err
	}
	if c.Declared != nil {
		paths, err := c.Declared(ctx)
		if err == nil {
			r.declared, err = declaredIn(r.dir, r.prefix, paths)
		}
		if err != nil {
			return r.report, err
		}
	}
	leftovers, names, err := r.list()
	if err != nil {
		return r.report, err
	}
	if c.MinFree == (Space{}) {
		r.each(ctx, append(leftovers, names...), pace{width: sandboxesAtOnce, stallTimeout: stallTimeout}, (*task).collect, r.settle)
	} else {
		err = r.makeRoom(ctx, leftovers, names)
	}
	slices.SortFunc(r.report.Sandboxes, func(a, b Sandbox) int { return cmp.Compare(a.Path, b.Path) })
	r.report.Unseen = r.snapshots.unseen()
	return r.report, cmp.Or(ctx.Err(), err)
}

// list returns what earlier runs left half deleted, and the other candidates.
func (r *run) list() (leftovers, names []string, err error) {
	entries, err := listNames(r.dir)
	if err != nil {
		return nil, nil, &os.PathError{Op: "list", Path: r.Dir, Err: err}
	}
	for _, name := range entries {
		excluded := name == "lost+found"
		for _, pattern := range r.Keep {
			match, err := path.Match(pattern, name)
			if err != nil {
				return nil, nil, fmt.Errorf("pattern %q: %w", pattern, err)
			}
			excluded = excluded || match
		}
		switch {
		case isTombstone(name):
			leftovers = append(leftovers, name)
		case excluded:
			r.settle(Sandbox{Path: r.prefix + name, Outcome: Excluded})
		default:
			names = append(names, name)
		}
	}
	return leftovers, names, nil
}

func listNames(at int) ([]string, error) {
	fd, err := treewalk.OpenDir(at, ".")
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ".")
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (r *run) settle(s Sandbox) {
	if s.Outcome == vanished {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Sandboxes = append(r.report.Sandboxes, s)
	r.report.Freed += s.Freed
	if r.Done != nil {
		r.Done(s)
	}
}

func (r *run) freed() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.report.Freed
}

// makeRoom collects the expired sandboxes one at a time, oldest first, until
// there is room.
func (r *run) makeRoom(ctx context.Context, leftovers, names []string) error {
	gauge, err := newGauge(r.dir, r.MinFree, r.DryRun)
	if err != nil {
		return &os.PathError{Op: "measure the free space of", Path: r.Dir, Err: err}
	}
	r.each(ctx, leftovers, pace{width: sandboxesAtOnce, stallTimeout: stallTimeout}, (*task).collect, r.settle)

	var mu sync.Mutex
	expired := map[string]Sandbox{}
	// Nothing is deleted until every age is known, so a stuck sandbox is given up sooner.
	r.each(ctx, names, pace{width: sandboxesAtOnce, stallTimeout: stallTimeout / 10}, (*task).checkAge, func(s Sandbox) {
		if s.Outcome != Spared {
			r.settle(s)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		expired[strings.TrimPrefix(s.Path, r.prefix)] = s
	})
	names = slices.DeleteFunc(names, func(name string) bool { return expired[name].Outcome != Spared })
	slices.SortStableFunc(names, func(a, b string) int { return expired[a].Modified.Compare(expired[b].Modified) })

	enough := func() bool { return gauge.short(ctx, r.freed()) == 0 }
	for _, name := range r.each(ctx, names, pace{width: 1, stallTimeout: stallTimeout, enough: enough}, (*task).collect, r.settle) {
		r.settle(expired[name])
	}
	r.report.Short = gauge.short(ctx, r.freed())
	return nil
}
