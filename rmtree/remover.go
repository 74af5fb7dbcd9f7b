package rmtree

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

const progressInterval = 100 * time.Millisecond

type dir = treewalk.Dir[dirState]

type dirState struct {
	// pins says which of the directory's entries must stay.
	pins pins
	// holdsKept means that something beneath was kept and has been reported.
	holdsKept atomic.Bool
	// lockedMode is the mode from before unlock, or zero.
	lockedMode uint32
}

// remover is the visitor that deletes.
type remover struct {
	dryRun      bool
	keepDir     func(fd int, name string) error
	files, dirs atomic.Int64

	mu   sync.Mutex
	kept []*KeptError
}

func (r *remover) Open(at int, d *dir) (int, error) {
	if pin := d.Parent.State.pins[d.Name]; pin != nil {
		if pin.kept != nil {
			return -1, pin.kept
		}
		d.State.pins = pin.beneath
	}
	fd, err := treewalk.OpenDir(at, d.Name)
	if !r.dryRun && errors.Is(err, unix.EACCES) {
		fd, err = openLocked(at, d)
	} else if !r.dryRun && err == nil {
		unlock(fd, d)
	}
	if err != nil || r.keepDir == nil {
		return fd, err
	}
	if why := r.keepDir(fd, d.Name); why != nil {
		unix.Close(fd)
		relock(at, d)
		return -1, exclusion{why}
	}
	return fd, nil
}

// exclusion carries the answer of KeepDir. It does not unwrap, or the walk would
// take an errno in that answer for one of its own.
type exclusion struct{ why error }

func (e exclusion) Error() string { return e.why.Error() }

func (r *remover) File(at int, parent *dir, name string) error {
	if pin := parent.State.pins[name]; pin != nil && pin.kept != nil {
		return pin.kept
	}
	err := r.unlink(at, parent, name, 0)
	if err == nil {
		r.files.Add(1)
	}
	return err
}

func (r *remover) Leave(at int, d *dir) error {
	if d.State.holdsKept.Load() {
		relock(at, d)
		return nil
	}
	if err := r.unlink(at, d.Parent, d.Name, unix.AT_REMOVEDIR); err != nil {
		relock(at, d)
		return err
	}
	r.dirs.Add(1)
	return nil
}

func (r *remover) unlink(at int, parent *dir, name string, flags int) error {
	if r.dryRun {
		return predictError(at, parent, name)
	}
	err := treewalk.Retry(func() error { return unix.Unlinkat(at, name, flags) })
	// EBUSY has other causes, such as an open file on NFS.
	if errors.Is(err, unix.EBUSY) && errors.Is(probe(at, name), unix.EXDEV) {
		return unix.EXDEV
	}
	return err
}

// probe fails with EXDEV on a mount point and ENOENT on a missing entry.
func probe(at int, name string) error {
	fd, err := treewalk.OpenPath(at, name)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func (r *remover) Fail(parent *dir, name string, err error) {
	kept := KeptError{Reason: Failed, Err: err}
	if pinned, ok := errors.AsType[*KeptError](err); ok {
		kept = *pinned
	} else if excluded, ok := errors.AsType[exclusion](err); ok {
		kept = KeptError{Reason: Excluded, Err: excluded.why}
	} else if errors.Is(err, unix.EXDEV) {
		kept = KeptError{Reason: Mounted}
	}
	kept.Path = parent.Path(name)
	for d := parent; d != nil && !d.State.holdsKept.Load(); d = d.Parent {
		d.State.holdsKept.Store(true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = append(r.kept, &kept)
}

func (r *remover) result() Result { return Result{Files: r.files.Load(), Dirs: r.dirs.Load()} }

func (r *remover) err(ctx context.Context) error {
	// A mount that arrives on a directory is met once for each way back to it.
	slices.SortStableFunc(r.kept, func(a, b *KeptError) int { return cmp.Compare(a.Path, b.Path) })
	errs := []error{ctx.Err()}
	for _, kept := range slices.CompactFunc(r.kept, func(a, b *KeptError) bool { return a.Path == b.Path }) {
		errs = append(errs, kept)
	}
	return errors.Join(errs...)
}

func (r *remover) reportTo(progress func(Result)) (stop func()) {
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for tick := time.Tick(progressInterval); ; {
			progress(r.result())
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		reporter.Wait()
	}
}
