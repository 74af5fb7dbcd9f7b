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

	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/internal/linux/treewalk"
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
	// steps grows while the task makes progress.
	steps atomic.Int64
	// keepsTurn is set during a wait in which starting the next sandbox would not help.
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

// expiry is the time after which a change keeps the sandbox. It is zero for a
// tombstone, which goes whatever its age.
func (t *task) expiry() time.Time {
	if isTombstone(t.name) {
		return time.Time{}
	}
	return t.cutoff
}

func (t *task) isRecent() bool { return !t.expiry().IsZero() && t.found.newest.After(t.expiry()) }

// checkAge surveys the sandbox. One that may be collected has the outcome Spared.
func (t *task) checkAge(ctx context.Context) Sandbox {
	t.found = t.survey(ctx, t.at, t.prefix, t.name)
	switch found := t.found; {
	case ctx.Err() != nil:
		return t.end(vanished)
	case t.isRecent():
		return t.end(Recent)
	case len(found.obstacles()) > 0:
		return t.blocked(found.obstacles()...)
	case t.declared[t.name].Path != "":
		return t.blocked(t.declared[t.name])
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
	if sandbox := t.checkAge(ctx); sandbox.Outcome != Spared {
		return sandbox
	}
	plan, kept, err := t.check(ctx)
	if err == nil && len(kept) == 0 && len(plan.steps) > 0 {
		kept = t.surveyBeneath(ctx, plan)
	}
	switch {
	case ctx.Err() != nil:
		return t.end(vanished)
	case err != nil:
		return t.blocked(keepAs(&rmtree.KeptError{Path: t.path, Reason: rmtree.Unchecked, Err: err}))
	case t.isRecent():
		return t.end(Recent)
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
		// Unmounts can be slow, and the sandbox may have come back into use meanwhile.
		t.found = t.survey(ctx, t.at, t.prefix, t.name)
		if t.isRecent() {
			return t.end(Recent)
		}
		kept = append(t.found.obstacles(), t.lateUser(ctx, plan.tree)...)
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

func (t *task) currentUse(ctx context.Context) (*snapshot, error) {
	t.keepsTurn.Store(true)
	defer t.keepsTurn.Store(false)
	return t.snapshots.currentUse(ctx)
}

// lateUser names a process that began to use the sandbox during the unmounts.
func (t *task) lateUser(ctx context.Context, tree *treeuse.Tree) []Kept {
	snapshot, err := t.currentUse(ctx)
	if err != nil {
		return []Kept{keepAs(&rmtree.KeptError{Path: t.path, Reason: rmtree.Unchecked, Err: err})}
	}
	if kept := snapshot.user(tree, t.path); kept != nil {
		return []Kept{*kept}
	}
	return nil
}

// check returns what needs the sandbox, or else how to unmount it.
func (t *task) check(ctx context.Context) (*unmountPlan, []Kept, error) {
	snapshot, err := t.currentUse(ctx)
	if err != nil {
		return nil, nil, err
	}
	tree, err := treeuse.Locate(snapshot.scan, t.at, t.name)
	if err != nil {
		return nil, nil, err
	}
	plan := planUnmount(tree, t.path)
	if roots := plan.rootsInTheWay(t.at, false); len(roots) > 0 {
		return nil, roots, nil
	}
	if kept := snapshot.user(tree, t.path); kept != nil {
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
		for _, k := range []*Kept{plan.refusal(step.Mount), plan.holder(step.Mount, snapshot.usage)} {
			if k != nil {
				kept = append(kept, *k)
			}
		}
	}
	return plan, kept, nil
}

func (t *task) remove(ctx context.Context) Sandbox {
	// With --min-free the next sandbox waits, since this one may free enough.
	t.keepsTurn.Store(t.MinFree != Space{})
	name, err := t.renameToTombstone()
	if errors.Is(err, unix.ENOENT) {
		return t.end(vanished)
	} else if err != nil {
		return t.blocked(keepFailed(t.path, fmt.Errorf("cannot rename it for deletion: %w", err)))
	}
	surveyed := t.steps.Load()
	// By now the directory's path may lead to another one, which was never checked.
	pinned := treewalk.ProcPath(t.at) + "/"
	_, err = rmtree.RemoveContext(ctx, pinned+name, rmtree.Options{
		KeepDir:  keepRoots,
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
	t.result.Freed = max(0, t.found.bytes-t.surveyUntil(ctx, t.at, t.prefix, name, time.Time{}).bytes)
	return t.blocked(kept...)
}

// renameToTombstone durably renames the sandbox, and returns its new name. If it were left
// half deleted under its own name, it would look recently used.
func (t *task) renameToTombstone() (string, error) {
	if isTombstone(t.name) {
		return t.name, nil
	}
	tombstone := tombstonePrefix + rand.Text()
	err := unix.Renameat(t.at, t.name, t.at, tombstone)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return t.name, nil // Deleting matters most when the disk is full.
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
