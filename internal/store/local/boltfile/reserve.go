package boltfile

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// The reserve is the file's own tail, written with zeros, which bbolt grows
// into. It is never given back to the filesystem, where another writer could
// take it first. Every write tops it up, and new work is refused if that fails.
const (
	baseReserve = 1 << 20
	// slightGrowth is how much a record may grow and still count as teardown,
	// which adds marks and reasons.
	slightGrowth = 512
	// maxPromise is how much of a whole reserve Room may promise to new work.
	maxPromise = baseReserve / 8
)

// reserveFor is enough to rewrite every record at once, in half-full pages.
func reserveFor(recordBytes int64) int64 { return baseReserve + 2*recordBytes }

// Room is how many bytes the next WritePromised may have.
func (f *File) Room() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reserveWhole || f.stopped != nil {
		return 0
	}
	return maxPromise
}

// measure records the file's size, and fills the holes of a file that was copied sparsely.
func (f *File) measure() error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.file.Fd()), &stat); err != nil {
		return &os.PathError{Op: "stat", Path: f.path, Err: err}
	}
	f.size = stat.Size
	if stat.Blocks*512 < stat.Size {
		// A failure leaves the file no worse, and must not stop a start on a full disk.
		_ = unix.Fallocate(int(f.file.Fd()), 0, 0, stat.Size)
	}
	return nil
}

// extend makes the file at least this long. The next commit syncs it.
func (f *File) extend(size int64) error {
	if f.size >= size {
		return nil
	}
	zeros := make([]byte, 16*pageSize)
	var err error
	for goal := size + size/8; f.size < goal && err == nil; {
		var n int
		n, err = f.file.WriteAt(zeros, f.size)
		f.size += int64(n)
	}
	switch {
	case f.size >= size:
		return nil
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("%w; free some space, for which deleting still works", ErrFull)
	default:
		return err
	}
}
