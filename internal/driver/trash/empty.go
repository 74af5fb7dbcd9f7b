package trash

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fault"
	"github.com/belay-storage/belay/rmtree"
)

// condemn takes an entry off offer for good. One that somebody has mounted stays whole.
func (e entry) condemn(ctx context.Context) error {
	if e.offered() {
		if err := checkUnused(ctx, e.path(dataFile)); err != nil && e.offered() {
			return err
		}
	}
	return e.bin.locked(func() error {
		err := os.Remove(e.path(labelFile))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = durable.SyncDir(e.path())
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		fault.Point("trash.condemned")
		return err
	})
}

// errTaken is an entry on which another process is at work.
var errTaken = errors.New("another process is emptying it")

// alone runs long work on an entry, unless the entry is gone or taken.
func (e entry) alone(work func() error) error {
	dir, err := os.Open(e.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return errTaken
	}
	return work()
}

// remove deletes an entry that is condemned.
func (e entry) remove(ctx context.Context) error {
	if _, err := rmtree.RemoveContext(ctx, e.path(), rmtree.Options{Scan: rmtree.ScanComplete}); err != nil {
		return err
	}
	fault.Point("trash.removed")
	return e.bin.locked(e.bin.tidy)
}

// empty returns once an entry is gone, whichever process deletes it.
func (e entry) empty(ctx context.Context) error {
	if err := e.condemn(ctx); err != nil {
		return err
	}
	for {
		if err := e.alone(func() error { return e.remove(ctx) }); !errors.Is(err, errTaken) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// tidy removes a bin that has no entry, so that a pool with no data is empty. The bin is locked.
func (b bin) tidy() error {
	files, _ := os.ReadDir(string(b))
	if slices.ContainsFunc(files, fs.DirEntry.IsDir) {
		return nil
	}
	return removeFlat(string(b))
}

// Discard gives up one entry before its time. It deletes for as long as patience, and
// leaves the rest to Tend. An entry that is gone already is not found, and no error.
func (t Trash) Discard(ctx context.Context, id string, patience time.Duration) (found bool, err error) {
	entries, err := t.entries()
	i := slices.IndexFunc(entries, func(e entry) bool { return e.id == id })
	if i < 0 {
		return false, err
	}
	if err := entries[i].condemn(ctx); err != nil {
		return true, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := entries[i].empty(ctx); ctx.Err() == nil {
		return true, err
	}
	return true, nil
}

// State says whether a trash needs Tend.
type State struct {
	// Holds is set if it has entries at all.
	Holds bool
	// Due is set if some are to be emptied or measured, and Pressed if some are to give way.
	Due, Pressed bool
}

// Look is quick whatever the trash holds. It also saves the clocks.
func (t Trash) Look() State {
	var state State
	for _, dir := range t.Dirs {
		b := binOf(dir)
		if missing(string(b)) {
			continue
		}
		entries, now, err := b.read()
		if now.unsaved >= saveEvery {
			_ = b.locked(func() error { return b.saveClock(now) }) // without it, entries only stay longer
		}
		state.Holds = true
		state.Due = state.Due || err != nil || len(entries) == 0 || slices.ContainsFunc(entries, entry.due)
		_, pressed := t.toRelieve(dir)
		state.Pressed = state.Pressed || len(pressed) > 0
	}
	return state
}

func (e entry) due() bool { return e.expired() || !e.offered() || !e.lacks(unmeasuredFile) }

// Tend does all that can take long: it gives way on disks that are nearly full, deletes what
// has expired, finishes what a kill has left, and measures. Several may run at once.
func (t Trash) Tend(ctx context.Context) error {
	var failures []error
	for _, dir := range t.Dirs {
		failures = append(failures, t.Relieve(ctx, dir))
	}
	entries, err := t.entries()
	for _, e := range entries {
		if err := e.alone(func() error { return e.tend(ctx) }); !errors.Is(err, errTaken) {
			failures = append(failures, err)
		}
	}
	for _, dir := range t.Dirs {
		if b := binOf(dir); !missing(string(b)) {
			failures = append(failures, b.locked(b.tidy))
		}
	}
	return errors.Join(append(failures, err)...)
}

func (e entry) tend(ctx context.Context) error {
	// An entry that Put is still making is not yet on offer either.
	var offered bool
	if err := e.bin.locked(func() error {
		offered = e.offered()
		return nil
	}); err != nil {
		return err
	}
	if offered && !e.expired() {
		return e.measureLate(ctx)
	}
	if err := e.condemn(ctx); err != nil {
		return err
	}
	return e.remove(ctx)
}
