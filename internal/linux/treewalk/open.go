package treewalk

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Split parts a path into its last name and the prefix before that. It does
// not clean the path: after a symlink, ".." is not what it seems. Trailing
// slashes are dropped, since they would have a symlink followed.
func Split(path string) (prefix, name string, err error) {
	trimmed := strings.TrimRight(path, "/")
	cut := strings.LastIndexByte(trimmed, '/') + 1
	prefix, name = trimmed[:cut], trimmed[cut:]
	if name == "" || name == "." || name == ".." {
		return "", "", fmt.Errorf(`%w: give a path that ends in a name, not "/", ".", ".." or nothing`, unix.EINVAL)
	}
	return prefix, name, nil
}

// OpenBase opens a prefix from Split. Unlike all that is beneath it, the
// prefix may lead through symlinks and mounts.
func OpenBase(prefix string) (int, error) {
	if prefix == "" {
		prefix = "."
	}
	fd, err := openat2(unix.AT_FDCWD, prefix, unix.O_PATH|unix.O_DIRECTORY, 0)
	// An O_PATH open checks no permission that gives EPERM: that is a seccomp filter.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return closed, fmt.Errorf("%w: openat2 is missing or filtered (%w), and mounts cannot be avoided without it; "+
			"use Linux 5.10 or later, with a seccomp profile that allows it", errors.ErrUnsupported, err)
	}
	return fd, err
}

// OpenDir opens a directory for reading. It fails with EXDEV on a mount, and
// with ENOTDIR on anything else that is no directory, a symlink included.
func OpenDir(at int, name string) (int, error) {
	if triggersAutomounts() {
		handle, err := OpenPath(at, name)
		if err != nil {
			return closed, err
		}
		unix.Close(handle)
	}
	fd, err := openEntry(at, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, unix.ELOOP) {
		err = unix.ENOTDIR
	}
	return fd, err
}

// triggersAutomounts reports whether the kernel, asked to open a directory, has
// an automount point mounted and waits for that before it gives EXDEV. An
// O_PATH open triggers none.
var triggersAutomounts = sync.OnceValue(func() bool {
	var system unix.Utsname
	return unix.Uname(&system) != nil || olderThan(unix.ByteSliceToString(system.Release[:]), 6, 18)
})

// olderThan treats a release that it cannot parse as old.
func olderThan(release string, major, minor int) bool {
	var hasMajor, hasMinor int
	_, err := fmt.Sscanf(release, "%d.%d", &hasMajor, &hasMinor)
	return err != nil || hasMajor < major || hasMajor == major && hasMinor < minor
}

// OpenPath opens an entry of any type, without access to its contents. It
// fails with EXDEV on a mount.
func OpenPath(at int, name string) (int, error) { return openEntry(at, name, unix.O_PATH) }

// ProcPath is a path that leads to an open file, wherever that has been moved.
func ProcPath(fd int) string { return "/proc/thread-self/fd/" + strconv.Itoa(fd) }

// Checking and opening are one call, so a mount or symlink that arrives between
// them cannot be entered; and the mounted filesystem is asked nothing.
func openEntry(at int, name string, flags uint64) (int, error) {
	return openat2(at, name, flags|unix.O_NOFOLLOW, unix.RESOLVE_NO_XDEV|unix.RESOLVE_NO_SYMLINKS)
}

func openat2(at int, path string, flags, resolve uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC | unix.O_LARGEFILE, Resolve: resolve}
	if flags&unix.O_PATH != 0 {
		how.Flags &^= unix.O_LARGEFILE
	}
	err = Retry(func() error {
		fd, err = unix.Openat2(at, path, &how)
		return err
	})
	return fd, err
}

// Retry repeats a system call that a signal has interrupted, as happens on FUSE
// and network filesystems.
func Retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
