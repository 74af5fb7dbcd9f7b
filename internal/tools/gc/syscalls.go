package gc

import (
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// procDir is a path to the calling thread's directory in /proc.
type procDir string

const ownProc procDir = "/proc/thread-self"

var errMountChanged = errors.New("another mount has taken its place; try again")

// makeSlave stops unmounts beneath m from spreading. It goes on receiving.
func (proc procDir) makeSlave(m mounts.Mount) error {
	fd, err := proc.openMount(unix.AT_FDCWD, m.Path, m)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Mount("", proc.path(fd), "", unix.MS_SLAVE|unix.MS_REC, "")
}

// unmount goes by a descriptor of the parent directory, so that no symlink can
// lead it elsewhere. A descriptor of the mount itself would keep the mount busy.
func (proc procDir) unmount(m mounts.Mount) error {
	dir, name := path.Split(m.Path)
	at, err := openPath(unix.AT_FDCWD, dir)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	// Whoever looks at a mount holds it for a moment.
	for pause := time.Millisecond; ; pause *= 4 {
		fd, err := proc.openMount(at, name, m)
		if err != nil {
			return err
		}
		unix.Close(fd)
		err = unix.Unmount(proc.path(at)+"/"+name, unix.UMOUNT_NOFOLLOW)
		if !errors.Is(err, unix.EBUSY) || pause > 20*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}

// openMount opens a path, if that still leads to m. It asks /proc, since stat
// fails on a filesystem that has shut down.
func (proc procDir) openMount(at int, name string, m mounts.Mount) (int, error) {
	fd, err := openPath(at, name)
	if err != nil {
		return -1, err
	}
	info, err := os.ReadFile(fmt.Sprintf("%s/fdinfo/%d", proc, fd))
	if err == nil && !strings.Contains(string(info), fmt.Sprintf("\nmnt_id:\t%d\n", m.ID)) {
		err = errMountChanged
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (proc procDir) path(fd int) string { return fmt.Sprintf("%s/fd/%d", proc, fd) }

func openPath(at int, name string) (int, error) {
	return unix.Openat2(at, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// inNamespace runs fn in a mount namespace. Entering another namespace spoils the
// thread, so the caller must be a goroutine that ends afterwards.
func inNamespace(ns *mounts.Namespace, fn func(procDir) error) error {
	if ns.Self {
		return fn(ownProc)
	}
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() {
		// The main thread never ends. Holding it sends the work to another.
		defer runtime.UnlockOSThread()
		done := make(chan error)
		go func() { done <- inNamespace(ns, fn) }()
		return <-done
	}
	// The other namespace may have no /proc, so ours becomes the working directory.
	proc, err := openPath(unix.AT_FDCWD, "/proc")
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
	return fn("thread-self")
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
