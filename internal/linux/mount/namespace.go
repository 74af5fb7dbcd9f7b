package mount

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// Proc is a path to the calling thread's directory in /proc.
type Proc string

// OwnProc is right for a thread that has entered no other mount namespace.
const OwnProc Proc = ""

func (p Proc) file(dir string, fd int) string {
	return fmt.Sprintf("%s/%s/%d", cmp.Or(p, "/proc/thread-self"), dir, fd)
}

// ErrReplaced means that a path no longer leads to the mount that was meant.
var ErrReplaced = errors.New("another mount has taken its place; try again")

// OpenMount returns an O_PATH descriptor of a path that has no symlinks. Unless
// id is zero, the path must still lead to the mount with that ID.
func (p Proc) OpenMount(path string, id int) (int, error) {
	return p.openMount(unix.AT_FDCWD, path, id)
}

// openMount asks /proc for the ID, since stat fails on a filesystem that has shut down.
func (p Proc) openMount(at int, name string, id int) (int, error) {
	fd, err := openExactly(at, name)
	if err != nil || id == 0 {
		return fd, err
	}
	info, err := os.ReadFile(p.file("fdinfo", fd))
	if err == nil && !strings.Contains(string(info), fmt.Sprintf("\nmnt_id:\t%d\n", id)) {
		err = ErrReplaced
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// openExactly follows no symlink. A workload can plant one in its volume, and
// it could lead to the host's own mounts.
func openExactly(at int, name string) (int, error) {
	return unix.Openat2(at, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// MakeSlave stops unmounts beneath a mount from spreading to its peers. It goes
// on receiving theirs. The arguments are those of OpenMount.
func (p Proc) MakeSlave(path string, id int) error {
	fd, err := p.OpenMount(path, id)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Mount("", p.file("fd", fd), "", unix.MS_SLAVE|unix.MS_REC, "")
}

// InNamespace runs do in a mount namespace that a scan has found.
func InNamespace(ns *mounts.Namespace, do func(Proc) error) error {
	if ns.Self {
		return do(OwnProc)
	}
	return onSpareThread(func() error {
		// The other namespace may have no /proc, so ours becomes the working directory.
		proc, err := openExactly(unix.AT_FDCWD, "/proc")
		if err != nil {
			return err
		}
		defer unix.Close(proc)
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := enter(ns); err != nil {
			return err
		}
		if err := unix.Fchdir(proc); err != nil {
			return err
		}
		return do("thread-self")
	})
}

func enter(ns *mounts.Namespace) error {
	for _, process := range ns.Processes {
		fd, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", process.PID), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		defer unix.Close(fd)
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Ino == ns.ID {
			return unix.Setns(fd, unix.CLONE_NEWNS)
		}
	}
	return errors.New("its mount namespace has no process through which to enter it")
}

// inScratchNamespace runs do in a new mount namespace from which no event
// propagates, and which ends with the call.
func inScratchNamespace(do func() error) error {
	return onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		return do()
	})
}

// onSpareThread runs do on a thread that ends with it, so that no other
// goroutine finds itself in the wrong namespace.
func onSpareThread(do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- do()
			return
		}
		// The main thread never ends. Holding it here sends the work to another.
		defer runtime.UnlockOSThread()
		result <- onSpareThread(do)
	}()
	return <-result
}
