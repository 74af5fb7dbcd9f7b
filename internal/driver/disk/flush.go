package disk

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// flush writes out each layer, and puts on record any write that has not reached
// the image. The path is where the volume may be mounted, or empty.
func (v Volume) flush(device *loop.Device, path string) {
	// The kernel reports a lost write only once, so a read-only user must not take that report
	// from a writer.
	if mounted, _ := mount.On(path); device.ReadOnly() || mounted != nil && mountedReadOnly(mounted.Options) {
		return
	}
	failure := errors.Join(syncFilesystem(path, device.Number, v.thin()), device.Sync())
	inPlace, err := device.Shows(v.Path)
	var why cause
	switch {
	case !inPlace && err == nil:
		why = causeDisplaced
	case v.thin() && full(v.pool()):
		// This counts even without a failure, since a loop device reports a short write as a whole
		// one.
		why = causeFull
	case outOfRoom(failure):
		why = causeFull
	case failure != nil:
		why = causeFailed
	default:
		return
	}
	v.amendNote(func(n *note) { n.Lost, n.Cause, n.Unchecked = time.Now(), why, true })
}

// mountedReadOnly looks at a mount's own options, since its filesystem turns
// read-only after an error.
func mountedReadOnly(options string) bool { return strings.HasPrefix(options+",", "ro,") }

// thin reports whether a write to the image may need room in the pool.
func (v Volume) thin() bool {
	var stat unix.Stat_t
	return unix.Lstat(v.Path, &stat) == nil && holes(stat) > 0
}
