package dir

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

// Displaced says what to do if a volume's mount shows a directory of the pool's
// filesystem that is no longer the volume's, and is otherwise empty.
func (d Driver) Displaced(handle string, m mounts.Mount) string {
	p, path, err := base.Locate(d.Root, builtin.Dir, handle)
	if err != nil {
		return ""
	}
	shown, err := identify(m.Path)
	if err != nil {
		return ""
	}
	// The directories above the volume's may have gone with it.
	nearest := path
	there, err := identify(nearest)
	for errors.Is(err, unix.ENOENT) {
		nearest = filepath.Dir(nearest)
		there, err = identify(nearest)
	}
	switch {
	case err != nil, there.device != shown.device, there == shown && nearest == path:
		return ""
	case p.Check() != nil: // the data is in its place, on a disk that is not mounted just now
		return ""
	case m.Deleted:
		return fmt.Sprintf("its directory %s was removed while in use; files that a process still has open can be copied from /proc/PID/fd; "+
			"then restore the directory, and delete and apply the workload", path)
	default:
		return fmt.Sprintf("its directory %s was moved while in use, and its writes go to %s on that filesystem; move it back, "+
			"or save the data with `cp -a %s DIRECTORY` and delete the workload", path, m.Root, hostconf.Quote(m.Path+"/."))
	}
}

type identity struct{ device, inode uint64 }

// identify answers from the kernel's cache, where the filesystem allows it.
func identify(path string) (identity, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO, &stat)
	return identity{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, err
}
