package boltfile

import (
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/belay-storage/belay/internal/linux/fault"
)

var (
	// ErrUnchanged is wrapped by the error of a write that left no trace. After
	// any other error the outcome is unknown, and the file takes no more writes.
	ErrUnchanged = errors.New("nothing was written")
	// ErrFull is a write for which the disk has no room. One that only deletes
	// records, or changes them with little growth, may use the reserve.
	ErrFull = errors.New("the disk is full")
)

// Write makes one synced commit. A nil value deletes its key.
func (f *File) Write(changes map[string][]byte) error { return f.update(changes, false) }

// WritePromised is Write for changes that fit in Room, and is not refused when
// the disk has filled up since.
func (f *File) WritePromised(changes map[string][]byte) error { return f.update(changes, true) }

func (f *File) update(changes map[string][]byte, promised bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped != nil {
		return f.unchanged(f.stopped)
	}
	if len(changes) == 0 {
		return nil
	}
	err := f.write(changes, promised)
	// If the wipe fails, the commit stands, and the next one tries again.
	if err == nil && f.unwiped {
		f.unwiped = f.wipe(true) != nil
	}
	return err
}

func (f *File) unchanged(cause error) error {
	return fmt.Errorf("%w to %s: %w", ErrUnchanged, f.path, cause)
}

func (f *File) stop(cause error) error {
	f.stopped = fmt.Errorf("an earlier write failed (%w); check the disk, and restart belay", cause)
	return fmt.Errorf("write %s: %w", f.path, cause)
}

// write makes one commit. Promised changes may use the reserve. A new file's first records
// count as promised, since teardown needs them.
func (f *File) write(changes map[string][]byte, promised bool) (err error) {
	// The file can be damaged while it is mapped.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			f.db = nil
			err = f.stop(fmt.Errorf("the file is damaged: %v", cause))
		}
	}()
	for {
		err := f.commit(changes, promised)
		if !errors.Is(err, bolterrors.ErrMaxSizeReached) {
			return err
		}
		if err := f.extend(f.size + f.size/2); err != nil {
			return f.unchanged(err)
		}
	}
}

func (f *File) commit(changes map[string][]byte, promised bool) error {
	tx, err := f.db.Begin(true)
	if err != nil {
		return f.unchanged(err)
	}
	id := tx.ID()
	f.unwiped = f.unwiped || f.dropsSecret(tx, changes)
	sum, newWork, err := stage(tx, f.totals, changes)
	if err == nil {
		growth := max(0, sum.Bytes-f.totals.Bytes)
		short := f.extend(tx.Size() + 2*growth + reserveFor(sum.Bytes))
		f.reserveWhole = short == nil
		if newWork && !promised {
			err = short
		}
	}
	if err != nil {
		return f.unchanged(errors.Join(err, tx.Rollback()))
	}
	// bbolt would grow the file sparsely, and so leave holes in the reserve.
	f.db.MaxSize = int(f.size)
	fault.Point(f.name + ".before")
	if err := tx.Commit(); err != nil {
		if f.reached(id) {
			return f.stop(err)
		}
		return f.unchanged(err)
	}
	fault.Point(f.name + ".after")
	f.totals = sum
	return nil
}

// reached reports whether a failed commit may have got as far as its meta page.
func (f *File) reached(id int) bool {
	p := &pages{file: f.file}
	m, _ := p.newestMeta()
	return p.damage != "" || m.txid >= uint64(id)
}

func stage(tx *bbolt.Tx, sum totals, changes map[string][]byte) (_ totals, newWork bool, err error) {
	records := tx.Bucket([]byte(recordsBucket))
	// Out of order, bbolt takes quadratic time to fill a page.
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		old := records.Get([]byte(key))
		sum.add(-1, key, old)
		if changes[key] == nil {
			err = records.Delete([]byte(key))
		} else {
			sealed := seal(key, changes[key])
			sum.add(1, key, sealed)
			newWork = newWork || old == nil || len(sealed) > len(old)+slightGrowth
			err = records.Put([]byte(key), sealed)
		}
		if err != nil {
			return sum, false, err
		}
	}
	return sum, newWork, tx.Bucket([]byte(headerBucket)).Put([]byte(totalsKey), seal(totalsKey, sum.encode()))
}

// Writable waits for the write in flight, and returns why no more are attempted,
// if none is. A full disk is no such reason.
func (f *File) Writable() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stopped
}
