package mounts

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrUnlisted is returned by [At] and [Of] for a file whose mount is not in the
// caller's table.
var ErrUnlisted = errors.New("its mount is detached, in another namespace or outside the root directory")

// At asks the kernel which mount holds path, and whether path is that mount's
// root. A symlink in the last component is not followed, even before a slash.
//
// The root of a dead or hung mount is safe to ask about. A path beneath one is
// not, because that filesystem has to look up the name.
//
// At holds the mount while it runs, so an unmount at that moment can find it busy.
func At(path string) (m Mount, isRoot bool, err error) {
	name := strings.TrimRight(path, "/")
	if name == "" {
		name = path
	}
	fd, err := open(name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return Mount{}, false, err
	}
	defer unix.Close(fd)
	m, isRoot, err = identify(fd)
	return m, isRoot, pathError("find the mount of", path, err)
}

// Of is [At] for an open descriptor, which may be O_PATH. It never waits on the
// descriptor's filesystem.
func Of(fd int) (m Mount, isRoot bool, err error) {
	if fd < 0 {
		err = unix.EBADF
	} else {
		m, isRoot, err = identify(fd)
	}
	if err != nil {
		return Mount{}, false, fmt.Errorf("find the mount of descriptor %d: %w", fd, err)
	}
	return m, isRoot, nil
}

func identify(fd int) (Mount, bool, error) {
	m, err := statmountOf(fd)
	if err != nil {
		// Whether the kernel is old, a filter refuses or the mount is gone, the table decides.
		m, err = searchTable(fd)
		if err != nil {
			return Mount{}, false, err
		}
	}
	isRoot, err := isRootOf(fd, m)
	return m, isRoot, err
}

// searchTable can rely on the ID, which is not reused while fd is open.
func searchTable(fd int) (Mount, error) {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
		return Mount{}, err
	}
	id, err := self.mountID(strconv.Itoa(fd))
	if err != nil {
		return Mount{}, withoutProc(err)
	}
	text, err := readFile(self.file("mountinfo"))
	if err != nil {
		return Mount{}, withoutProc(err)
	}
	prefix := strconv.Itoa(id) + " "
	for line := range strings.SplitSeq(text, "\n") {
		if strings.HasPrefix(line, prefix) {
			return parseLine(strings.Clone(line))
		}
	}
	return Mount{}, ErrUnlisted
}

// withoutProc keeps a missing /proc from matching fs.ErrNotExist, which callers
// take to mean that their own path is missing.
func withoutProc(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return errors.New("/proc is not mounted for this PID namespace; mount it")
	}
	return err
}

// isRootOf prefers the descriptor's name to statx, because some filesystems
// (9p is one) call their server in spite of AT_STATX_DONT_SYNC.
func isRootOf(fd int, m Mount) (bool, error) {
	if name, err := readlink(self.file("fd/" + strconv.Itoa(fd))); err == nil {
		switch {
		case name == m.Path, m.Deleted && name == m.Path+deletedFile:
			return true, nil
		case within(name, m.Path):
			return false, nil
		}
	}
	// The name is too long, or has just changed. An empty mask is what FUSE
	// answers for a user who is not its owner.
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		return false, err
	}
	if stat.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return false, errors.New("the kernel does not mark the roots of mounts; use Linux 5.10 or later")
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
}

// deletedFile ends the name that /proc gives to a file that was unlinked.
const deletedFile = " (deleted)"
