package mounts

import (
	"errors"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// resolveCached, from linux/openat2.h, fails a lookup that would have to ask a filesystem.
const resolveCached = 0x20

// readBound reads the namespace that is bound to a file.
func readBound(path string, id uint64) (Table, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolveCached | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	// A mount anywhere on the machine also interrupts a cached lookup.
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 16; tries++ {
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &how)
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// Whatever has been mounted over the file may hang when it is opened.
	if m, _, err := identify(fd); err != nil || m.Type != "nsfs" {
		return nil, errors.Join(errOtherNamespace, err)
	}
	return readInside("/proc/self/fd/"+strconv.Itoa(fd), id)
}

var errOtherNamespace = errors.New("the namespace is no longer there")

// readInside reads the whole table of a namespace by entering it, which puts a
// thread at its true root.
func readInside(file string, id uint64) (Table, error) {
	ns, err := open(file, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ns)
	var stat unix.Stat_t
	if err := unix.Fstat(ns, &stat); err != nil || stat.Ino != id {
		return nil, errors.Join(errOtherNamespace, err)
	}
	var fd int
	onSpareThread(func() { fd, err = openTableInside(ns) })
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	text, err := readAll(fd)
	if err != nil {
		return nil, err
	}
	return parse(text)
}

func openTableInside(ns int) (int, error) {
	// The other namespace may have no /proc.
	proc, err := open(string(self), unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(proc)
	home, err := open(self.file("ns/mnt"), unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(home)
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return -1, os.NewSyscallError("unshare", err)
	}
	if err := unix.Setns(ns, unix.CLONE_NEWNS); err != nil {
		return -1, os.NewSyscallError("setns", err)
	}
	defer unix.Setns(home, unix.CLONE_NEWNS) //nolint:errcheck // it only lets go sooner than the thread's exit would
	return unix.Openat(proc, "mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// onSpareThread runs fn on a thread that ends with it. That must not be the
// main thread, which the runtime would park for ever in whatever state fn left.
func onSpareThread(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			fn()
			return
		}
		defer runtime.UnlockOSThread()
		onSpareThread(fn)
	}()
	<-done
}
