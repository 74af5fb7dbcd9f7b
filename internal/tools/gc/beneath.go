package gc

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

const hiddenInSandbox = `uncover them with "belay rm --unmount", which keeps them, and move or delete them yourself`

// surveyBeneath surveys all that unmounting and deleting the sandbox would destroy: its
// own files as they are beneath the mounts, and the files of its tmpfs mounts. It returns
// the reasons not to unmount. It must run before the unmounts, since the next pass could
// not tell uncovered files from any others.
func (t *task) surveyBeneath(ctx context.Context, plan *unmountPlan) (kept []Kept) {
	bare, err := treewalk.OpenBare(t.at)
	if err != nil {
		return []Kept{keepUnseen(t.path, err)}
	}
	defer unix.Close(bare)
	t.found = t.survey(ctx, bare, t.prefix, t.name)
	kept = append(t.found.obstacles(), plan.hiddenFiles(bare, nil, hiddenInSandbox)...)
	for _, step := range plan.steps {
		if hidden := plan.hiddenInMemory(ctx, step.Mount, hiddenInSandbox); hidden != nil {
			kept = append(kept, *hidden)
		}
	}
	for _, copies := range plan.inMemory() {
		found, failure := t.surveyMemory(ctx, plan, copies)
		if failure != nil {
			return append(kept, *failure)
		}
		kept = append(kept, found.obstacles()...)
		if found.newest.After(t.found.newest) {
			t.found.newest = found.newest
		}
	}
	return kept
}

func keepUnseen(path string, err error) Kept {
	return keepFailed(path, fmt.Errorf("cannot look beneath its mounts: %w", err))
}

// surveyMemory surveys a filesystem in memory, by the first of its mounts that can be reached.
func (t *task) surveyMemory(ctx context.Context, plan *unmountPlan, copies []mounts.Mount) (survey, *Kept) {
	for _, m := range copies {
		// The way to it may lead through a mount that hangs.
		found, err := bounded(ctx, m, func() (survey, error) {
			bare, err := openBare(m)
			if err != nil {
				return survey{}, err
			}
			defer unix.Close(bare)
			return t.survey(ctx, bare, plan.show(m)+"/", "."), nil
		})
		switch {
		case err == nil:
			return found, nil
		case errors.Is(err, errStuck):
			return survey{}, new(keep(plan.show(m), Stuck, mounts.Process{}, "it cannot be reached; revive or abort the filesystem that hangs"))
		case !errors.Is(err, mount.ErrReplaced):
			return survey{}, new(keepUnseen(plan.show(m), err))
		}
	}
	return survey{}, new(keep(plan.show(copies[0]), rmtree.Mounted, mounts.Process{},
		`another mount covers this filesystem in memory, so the age of its files is unknown; discard them with "belay rm --unmount"`))
}
