package gc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/treeuse"
	"github.com/belay-storage/belay/internal/treewalk"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

// A sandbox is renamed to a tombstone before its first file goes. Later
// versions must recognise the name, so it can never change.
const tombstonePrefix = ".belay-gc-"

var isTombstone = regexp.MustCompile(`^` + regexp.QuoteMeta(tombstonePrefix) + `[A-Z2-7]{26,}$`).MatchString

// task is the work on one sandbox.
type task struct {
	*run
	// at is the task's own descriptor of the directory, since it may outlive the run.
	at         int
	name, path string
	// steps grows while the task gets on.
	steps atomic.Int64
	// keepsTurn is set during a wait that the next sandbox could not cut short.
	keepsTurn atomic.Bool

	found  survey
	result Sandbox
}

func (t *task) end(outcome Outcome) Sandbox {
	t.result.Path, t.result.Outcome = t.path, outcome
	// JSON cannot hold every mtime that a file can.
	if year := t.found.newest.Year(); year >= 0 && year <= 9999 {
		t.result.Modified = t.found.newest
	}
	return t.result
}

func (t *task) blocked(kept ...Kept) Sandbox {
	sandbox := t.end(Blocked)
	sandbox.Kept = kept
	return sandbox
}

// date surveys the sandbox. One that may be collected comes out as Spared.
func (t *task) date(ctx context.Context) Sandbox {
	cutoff := t.cutoff
	if isTombstone(t.name) {
		cutoff = time.Time{}
	}
	t.found = takeSurvey(ctx, t.at, t.prefix, t.name, cutoff, &t.steps)
	switch found := t.found; {
	case ctx.Err() != nil:
		return t.end(vanished)
	case !cutoff.IsZero() && found.newest.After(cutoff):
		return t.end(Recent)
	case len(found.roots) > 0:
		return t.blocked(found.roots...)
	case len(found.unreadable) > 0:
		return t.blocked(found.unreadable...)
	case found.newest.IsZero() && len(found.mounts) > 0:
		return t.blocked(keep(t.path, rmtree.Mounted, mounts.Process{},
			`it is a mount point itself, so its age is unknown; remove it with "belay rm --unmount"`))
	case found.newest.IsZero():
		return t.end(vanished)
	default:
		return t.end(Spared)
	}
}

// collect removes the sandbox if it has expired and nothing needs it. Every
// check comes before the first change, so that one that stays is left whole.
func (t *task) collect(ctx context.Context) Sandbox {
	if sandbox := t.date(ctx); sandbox.Outcome != Spared {
		return sandbox
	}
	plan, kept, err := t.check(ctx)
	switch {
	case ctx.Err() != nil:
		return t.end(vanished)
	case err != nil:
		return t.blocked(keepAs(&rmtree.KeptError{Path: t.path, Reason: rmtree.Unchecked, Err: err}))
	case len(kept) > 0:
		return t.blocked(kept...)
	}
	t.result.Unmounted, kept = plan.run(ctx, t.DryRun)
	if len(kept) > 0 {
		return t.blocked(kept...)
	}
	if t.DryRun {
		t.result.Freed = t.found.bytes
		return t.end(Removed)
	}
	if len(plan.steps) > 0 {
		// The unmounts have uncovered more.
		uncovered := takeSurvey(ctx, t.at, t.prefix, t.name, time.Time{}, &t.steps)
		t.found.bytes, t.found.mounts = uncovered.bytes, uncovered.mounts
		kept = slices.Concat(uncovered.roots, uncovered.unreadable, t.lateUser(ctx, plan.tree))
	}
	kept = append(kept, t.found.mounts...)
	if len(kept) > 0 {
		return t.blocked(kept...)
	}
	if ctx.Err() != nil {
		return t.end(vanished)
	}
	return t.remove(ctx)
}

func (t *task) look(ctx context.Context) (*view, error) {
	t.keepsTurn.Store(true)
	defer t.keepsTurn.Store(false)
	return t.sight.look(ctx)
}

// lateUser names a process that has come during the unmounts, which can be slow.
func (t *task) lateUser(ctx context.Context, tree *treeuse.Tree) []Kept {
	view, err := t.look(ctx)
	if err != nil {
		return []Kept{keepAs(&rmtree.KeptError{Path: t.path, Reason: rmtree.Unchecked, Err: err})}
	}
	if kept := view.user(tree, t.path); kept != nil {
		return []Kept{*kept}
	}
	return nil
}

// check returns what needs the sandbox, or else how to unmount it.
func (t *task) check(ctx context.Context) (*unmountPlan, []Kept, error) {
	view, err := t.look(ctx)
	if err != nil {
		return nil, nil, err
	}
	tree, err := treeuse.Locate(view.scan, t.at, t.name)
	if err != nil {
		return nil, nil, err
	}
	plan := planUnmount(tree, t.path)
	if roots := plan.mountedRoots(ctx, &t.steps); len(roots) > 0 {
		return nil, roots, nil
	}
	if kept := view.user(tree, t.path); kept != nil {
		return nil, []Kept{*kept}, nil
	}
	uses := plan.uses
	if t.Unmount {
		uses = plan.staying()
	}
	var kept []Kept
	for _, use := range uses {
		if k := keepUsed(t.path, use); !slices.ContainsFunc(kept, func(other Kept) bool { return other.Path == k.Path }) {
			kept = append(kept, k)
		}
	}
	if len(kept) > 0 {
		return nil, kept, nil
	}
	for _, step := range plan.steps {
		for _, k := range []*Kept{plan.refusal(step.Mount), plan.holder(step.Mount, view.usage)} {
			if k != nil {
				kept = append(kept, *k)
			}
		}
	}
	return plan, kept, nil
}

func (t *task) remove(ctx context.Context) Sandbox {
	// To start on the next now would take more than is needed.
	t.keepsTurn.Store(t.MinFree != Space{})
	name, err := t.bury()
	if errors.Is(err, unix.ENOENT) {
		return t.end(vanished)
	} else if err != nil {
		return t.blocked(keepFailed(t.path, fmt.Errorf("cannot rename it for deletion: %w", err)))
	}
	surveyed := t.steps.Load()
	// By now the directory's path may lead to another one, which was never checked.
	pinned := treewalk.ProcPath(t.at) + "/"
	_, err = rmtree.RemoveContext(ctx, pinned+name, rmtree.Options{
		Progress: func(so rmtree.Result) { t.steps.Store(surveyed + so.Files + so.Dirs) },
	})
	if err == nil {
		t.result.Freed = t.found.bytes
		return t.end(Removed)
	}
	var kept []Kept
	for _, k := range rmtree.Kept(err) {
		k.Path = t.prefix + strings.TrimPrefix(k.Path, pinned)
		kept = append(kept, keepAs(k))
	}
	if ctx.Err() != nil {
		return t.blocked(append(kept, keepFailed(t.prefix+name, errors.New("interrupted; the next run removes the rest")))...)
	}
	t.result.Freed = max(0, t.found.bytes-takeSurvey(ctx, t.at, t.prefix, name, time.Time{}, &t.steps).bytes)
	return t.blocked(kept...)
}

// bury takes the sandbox's name away, durably, and returns the one it has now.
// Half deleted under its own name, it would pass for one just written to.
func (t *task) bury() (string, error) {
	if isTombstone(t.name) {
		return t.name, nil
	}
	tombstone := tombstonePrefix + rand.Text()
	err := unix.Renameat(t.at, t.name, t.at, tombstone)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return t.name, nil // a full disk is when deleting matters most
	} else if err != nil {
		return "", err
	}
	// A failed sync is no reason to stop, now that the name is gone.
	if fd, err := treewalk.OpenDir(t.at, "."); err == nil {
		_ = unix.Fsync(fd)
		unix.Close(fd)
	}
	return tombstone, nil
}
