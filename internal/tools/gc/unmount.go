package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

// unmountTimeout is how long one unmount may take. It writes out dirty pages,
// and a lookup beneath a hung mount never ends.
var unmountTimeout = 30 * time.Second

var errStuck = errors.New("it does not answer")

// outstanding holds the IDs of the mounts that have a call under way, so that one
// which hangs costs a single thread, however often it is tried.
var outstanding sync.Map

// run carries out the plan as far as it can. A mount that stays keeps those
// that it sits on or hides, and only it is reported.
func (p *unmountPlan) run(ctx context.Context, dryRun bool) (unmounted []string, kept []Kept) {
	usage := sync.OnceValue(func() *mounts.Usage {
		usage, err := mounts.ScanUsage(ctx)
		if err != nil {
			return &mounts.Usage{Incomplete: err}
		}
		return usage
	})
	var staying []string
	for _, step := range p.steps {
		m := step.Mount
		if ctx.Err() != nil {
			break
		}
		if slices.ContainsFunc(staying, func(path string) bool { return fspath.Contains(path, m.Path) || fspath.Contains(m.Path, path) }) {
			continue
		}
		failure := cmp.Or(p.refusal(m), p.hiddenInMemory(ctx, m, hiddenInTree))
		if failure == nil && dryRun {
			failure = p.holder(m, usage())
		} else if failure == nil {
			failure = p.explain(m, p.unmountWithCopies(ctx, step), usage)
		}
		if failure == nil {
			unmounted = append(unmounted, p.show(m))
			continue
		}
		kept, staying = append(kept, *failure), append(staying, m.Path)
		if slaveFirst, ok := p.slaveFirst(m); ok && failure.Reason == Stuck {
			staying = append(staying, slaveFirst.Path) // Each of its other mounts would take as long.
		}
	}
	return unmounted, kept
}

func (p *unmountPlan) refusal(m mounts.Mount) *Kept {
	other, ok := p.alsoUnmounts(m)
	if !ok {
		return nil
	}
	return new(keep(p.show(m), Propagates, mounts.Process{},
		fmt.Sprintf("unmounting it would also unmount %s, outside the tree; unmount it yourself if that is what you want", other.Mount.Path)))
}

// holder names a process that keeps m, or a copy of it, busy.
func (p *unmountPlan) holder(m mounts.Mount, usage *mounts.Usage) *Kept {
	uses := usage.OfMount(m)
	for _, e := range p.copies[m.ID] {
		uses = append(uses, usage.OfMount(e.Mount)...)
	}
	uses = slices.DeleteFunc(uses, isOwn)
	if len(uses) == 0 {
		return nil
	}
	return new(keep(p.show(m), Busy, uses[0].Process, "the mount is busy: "+who.Holds(uses[0])))
}

func (p *unmountPlan) explain(m mounts.Mount, err error, usage func() *mounts.Usage) *Kept {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY):
		if kept := p.holder(m, usage()); kept != nil {
			return kept
		}
		return new(keep(p.show(m), Busy, mounts.Process{},
			"the mount is busy, though belay sees no process that holds it; look for a loop device, swap file or socket on it"))
	case errors.Is(err, errStuck):
		return new(keep(p.show(m), Stuck, mounts.Process{}, "its unmount does not return; revive or abort the filesystem that hangs"))
	case errors.Is(err, unix.EPERM):
		return new(keep(p.show(m), rmtree.Failed, mounts.Process{}, "cannot unmount it: "+err.Error()+"; that needs root"))
	default:
		return new(keepFailed(p.show(m), fmt.Errorf("cannot unmount it: %w", err)))
	}
}

func (p *unmountPlan) unmountWithCopies(ctx context.Context, step mounts.Entry) error {
	if err := p.unmount(ctx, step); err != nil {
		return err
	}
	if _, needsSlave := p.slaveFirst(step.Mount); !needsSlave {
		return nil
	}
	for _, e := range p.copies[step.Mount.ID] {
		// Any other failure leaves a mount point elsewhere, which rmtree keeps and names.
		if err := p.unmount(ctx, e); errors.Is(err, unix.EBUSY) || errors.Is(err, errStuck) {
			return err
		}
	}
	return nil
}

func (p *unmountPlan) unmount(ctx context.Context, e mounts.Entry) error {
	slaveFirst, needsSlave := p.slaveFirst(e.Mount)
	_, err := bounded(ctx, e.Mount, func() (none struct{}, err error) {
		err = mount.InNamespace(e.Namespace, func(proc mount.Proc) error {
			if needsSlave {
				if err := proc.MakeSlave(slaveFirst.Path, slaveFirst.ID); err != nil {
					return err
				}
			}
			return mount.UnmountTop(e.Mount.Path, mount.How{ID: e.Mount.ID, Retry: 20 * time.Millisecond, Proc: proc})
		})
		if err != nil && isGone(e) {
			return none, nil
		}
		return none, err
	})
	return err
}

// bounded makes a call that may hang on the way to m, in a goroutine that it can leave behind.
func bounded[T any](ctx context.Context, m mounts.Mount, call func() (T, error)) (none T, _ error) {
	_, waiting := outstanding.LoadOrStore(m.ID, true)
	if waiting {
		return none, errStuck
	}
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		outstanding.Delete(m.ID)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-time.After(unmountTimeout):
		return none, errStuck
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// isGone reports whether a mount has been unmounted since the scan, as one is
// along with its twin.
func isGone(e mounts.Entry) bool {
	pid := os.Getpid()
	if !e.Namespace.Self && len(e.Namespace.Processes) > 0 {
		pid = e.Namespace.Processes[0].PID
	}
	table, err := mounts.ReadPID(pid)
	return err == nil && !slices.ContainsFunc(table, func(m mounts.Mount) bool { return m.ID == e.Mount.ID && m.Path == e.Mount.Path })
}
