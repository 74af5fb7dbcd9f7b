// Package doctor finds what is wrong with a host's mounts, and lists them with
// their owners. It needs no belay root and no daemon.
//
// To add a check, write a function of an *exam and put it in checks.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/linux/container"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// Options says what to examine. Its paths are absolute.
type Options struct {
	// Paths are looked at with all beneath them. None means the whole host.
	Paths []string
	// PID is a process that should see the host's mounts, or 0.
	PID int
	// Root is the belay root whose claims a local volume may shadow. It need not exist.
	Root string

	KubeletRoot, Kubeconfig, Node string
	Fix, DryRun                   bool
	Grace                         time.Duration
}

// Report is the result of one run.
type Report struct {
	Findings []finding.Finding `json:"findings"`
	// Skipped says what could not be checked, and why.
	Skipped []string `json:"skipped,omitempty"`
}

// check looks for one kind of problem. Checks run concurrently. One that touches a
// filesystem which may be hung must do so through bounded.
type check struct {
	name  string
	limit time.Duration
	run   func(context.Context, *exam)
}

var checks = []check{
	{"visibility", time.Minute, checkVisibility},
	{"configured mounts", time.Minute, checkExpected},
	{"data under mounts", time.Minute, checkBeneath},
	{"other namespaces", time.Minute, checkHeld},
	{"health", time.Minute, checkHealth},
	{"stacks", time.Minute, checkStacks},
	{"read-only binds", time.Minute, checkReadOnly},
	{"belay roots", time.Minute, checkRoots},
	{"disk volumes", time.Minute, checkDisks},
	{"local volumes", time.Minute, checkShadows},
}

// exam is what the checks of one run share.
type exam struct {
	Options
	scan *mounts.Scan
	// own is the doctor's namespace, and host is PID 1's if the doctor is in a container.
	own, host *mountIndex
	// watchers are the processes that should see the host's mounts.
	watchers []watcher
	// holders are the mounts that Paths are on.
	holders    map[*mounts.Mount]bool
	configured []hostconf.Mount
	// kubeletRoot is empty if none is examined.
	kubeletRoot string

	mu     sync.Mutex
	result Report
}

// watcher is a process and its mounts, as seen from its own root directory.
type watcher struct {
	*mountIndex
	name string
	// asked is set for the process that the user named.
	asked bool
}

func examine(ctx context.Context, options Options) (Report, error) {
	e, err := newExam(ctx, options)
	if err != nil {
		return Report{}, err
	}
	// This one goes first, since the others' probes would make its unmounts busy.
	node, repairs := check{"the kubelet's volumes", time.Minute, checkKubelet}, options.Fix && !options.DryRun
	if repairs {
		node.limit = 30 * time.Minute
	}
	e.run(ctx, node)
	if done := e.sorted(); repairs && len(done.Findings) > 0 {
		// A path that was repaired may be gone, and there is then no more to check.
		e, err = newExam(ctx, options)
		if err != nil {
			return done, nil
		}
		e.result = done
	}
	var running sync.WaitGroup
	for _, c := range checks {
		running.Go(func() { e.run(ctx, c) })
	}
	running.Wait()
	// This one goes last, since the others would take its helper for a user of the volumes.
	e.run(ctx, check{"space", time.Minute, checkSpace})
	return e.sorted(), nil
}

func (e *exam) run(ctx context.Context, c check) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, err := bounded("check "+c.name, c.limit, func() (bool, error) { c.run(ctx, e); return true, nil }); err != nil {
		e.report(finding.Finding{
			Code: "check-incomplete", Severity: finding.Warning, Path: "/",
			Message: fmt.Sprintf("the check of %s did not finish in %s, so it may have missed something", c.name, c.limit),
			Fix:     "deal with any hung mount, or name a narrower PATH",
		})
	}
}

func (e *exam) sorted() Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	report := Report{slices.Clone(e.result.Findings), slices.Compact(slices.Sorted(slices.Values(e.result.Skipped)))}
	slices.SortStableFunc(report.Findings, func(a, b finding.Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Code, b.Code))
	})
	return report
}

func newExam(ctx context.Context, options Options) (*exam, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	e := &exam{Options: options, scan: scan, own: indexMounts(&scan.Namespaces[0]), holders: map[*mounts.Mount]bool{}}
	e.host = e.own
	if first := scan.NamespaceOf(1); first != nil && !first.Self && container.Marked() {
		e.host = indexMounts(first)
		e.skip("the host's mounts that this container lacks were not probed; for those, run the doctor on the host")
	}
	e.configured, err = bounded("configuration", answerTimeout, func() ([]hostconf.Mount, error) { return hostconf.Read("/") })
	if err != nil {
		e.skip("not every configured mount is known: %v", err)
	}
	if e.PID != 0 {
		if err := e.watch(e.PID, true); err != nil {
			return nil, err
		}
	}
	e.Paths = slices.Clone(e.Paths)
	for i, path := range e.Paths {
		resolved, err := resolve(e.own, path)
		// A path that is missing here is accepted if it may exist for --pid, or if a missing disk
		// belongs there.
		known := e.PID != 0 || slices.ContainsFunc(e.configured, func(m hostconf.Mount) bool {
			return fspath.Contains(m.Point, path) || fspath.Contains(path, m.Point)
		})
		if err != nil && !known {
			return nil, err
		}
		e.Paths[i] = resolved
		e.holders[e.own.holding(resolved)], e.holders[e.host.holding(resolved)] = true, true
	}
	return e, e.findKubelet()
}

func (e *exam) watch(pid int, asked bool) error {
	table, err := readPID(pid)
	if err != nil {
		return err
	}
	ns := &mounts.Namespace{Mounts: table, Processes: []mounts.Process{{PID: pid}}}
	if whole := e.scan.NamespaceOf(pid); whole != nil {
		i := slices.IndexFunc(whole.Processes, func(p mounts.Process) bool { return p.PID == pid })
		ns.ID, ns.Processes = whole.ID, whole.Processes[i:i+1]
	}
	e.watchers = append(e.watchers, watcher{indexMounts(ns), who.Namespace(ns).String(), asked})
	return nil
}

func readPID(pid int) (mounts.Table, error) {
	table, err := mounts.ReadPID(pid)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no process %d; check --pid", pid)
	}
	return table, err
}

func (e *exam) report(f finding.Finding) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.result.Findings = append(e.result.Findings, f)
}

func (e *exam) skip(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.result.Skipped = append(e.result.Skipped, fmt.Sprintf(format, args...))
}

// named reports whether a path is beneath one that the user gave.
func (e *exam) named(path string) bool {
	return slices.ContainsFunc(e.Paths, func(dir string) bool { return fspath.Contains(dir, path) })
}

// touches reports whether a path is above or beneath one that is examined.
func (e *exam) touches(path string) bool {
	return len(e.Paths) == 0 || slices.ContainsFunc(e.Paths, func(dir string) bool { return fspath.Contains(dir, path) || fspath.Contains(path, dir) })
}

// covers reports whether a mount of the doctor's or the host's is examined.
func (e *exam) covers(m *mounts.Mount) bool {
	return len(e.Paths) == 0 || e.holders[m] || e.named(m.Path)
}

// describe gives "/dev/sdb1 (ext4)".
func describe(m *mounts.Mount) string { return fmt.Sprintf("%s (%s)", m.Source, m.Type) }

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
