// Package root owns a belay root directory: its lock, its layout on disk, its
// mount propagation and the file in which it remembers what it is.
package root

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// ErrLocked is returned by Lock while another holds the root.
var ErrLocked = errors.New("another belay command holds the root")

// Root is a locked root directory.
type Root struct {
	// Path is absolute, and has no symlinks. It is where the root's mounts are,
	// even if the root was reached through a bind mount elsewhere.
	Path string
	lock *os.File
}

// Lock takes the root's lock without waiting. Unless create is set, it changes
// nothing, and a root that is missing or was never used is fs.ErrNotExist.
func Lock(dir string, create bool) (*Root, error) { return lock(dir, create, "/") }

// lock is Lock, with /etc/fstab and the systemd units read from beneath top.
func lock(dir string, create bool, top string) (*Root, error) {
	if dir == "" {
		return nil, errors.New("the root's path is empty; give --root a directory")
	}
	path, err := resolve(dir)
	if err != nil {
		return nil, explain(dir, err)
	}
	if create {
		if err := makeIfNew(path, top); err != nil {
			return nil, explain(path, err)
		}
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, explain(path, err)
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err == nil && !create {
		err = checkUsed(path)
	}
	if err != nil {
		file.Close()
		return nil, explain(path, err)
	}
	return &Root{Path: home(path), lock: file}, nil
}

// Unlock gives up the lock. It may be called more than once.
func (r *Root) Unlock() {
	// Closing is not enough: a child between fork and exec shares the lock.
	_ = unix.Flock(int(r.lock.Fd()), unix.LOCK_UN)
	r.lock.Close()
}

// checkUsed returns fs.ErrNotExist unless belay has used the directory. Any of
// its records will do, since a root must recover from the loss of the others.
func checkUsed(path string) error {
	has := func(name string) error {
		_, err := os.Lstat(filepath.Join(path, name))
		return err
	}
	for _, name := range []string{layout.Identity, layout.Journal, layout.Store} {
		if err := has(name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := has(layout.Staging); err != nil {
		return err
	}
	return has(layout.Workloads)
}

var systemDirs = []string{
	"/", "/bin", "/boot", "/dev", "/dev/shm", "/etc", "/home", "/lib", "/lib64", "/opt", "/root", "/run", "/sbin",
	"/tmp", "/usr", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/sbin",
	"/var", "/var/lib", "/var/log", "/var/tmp",
}

func belongsToSystem(path string) bool {
	return slices.Contains(systemDirs, path) || fspath.Contains("/proc", path) || fspath.Contains("/sys", path)
}

func makeIfNew(path, top string) error {
	if belongsToSystem(path) {
		return fmt.Errorf("it belongs to the system; give belay a directory of its own, such as %s", layout.DefaultRoot)
	}
	if err := checkUsed(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// belay would move whatever it found in these two into quarantine.
	for _, name := range []string{layout.Staging, layout.Workloads} {
		if hasEntries(path, name) && checkUsed(path) != nil {
			return fmt.Errorf("it has a directory %q that belay did not make; give belay a directory of its own", name)
		}
	}
	configured, err := hostconf.Read(top)
	if err := cmp.Or(hostconf.CheckMounted(path, configured), err); err != nil {
		return err
	}
	return durable.MakeDir(path)
}

// resolve makes a path absolute and follows its symlinks as far as they lead,
// also where the end is missing.
func resolve(path string) (string, error) { return resolveAfter(path, 0) }

func resolveAfter(path string, links int) (string, error) {
	const maxLinks = 40
	if links > maxLinks {
		return "", unix.ELOOP
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	parent, err := resolveAfter(filepath.Dir(path), links)
	if err != nil {
		return "", err
	}
	path = filepath.Join(parent, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil {
		return path, nil
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(parent, target)
	}
	return resolveAfter(target, links+1)
}

// plainError shows the user its own message, and keeps the cause for errors.Is.
type plainError struct {
	message string
	cause   error
}

func (e *plainError) Error() string { return e.message }
func (e *plainError) Unwrap() error { return e.cause }

func explain(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return &plainError{fmt.Sprintf("root %s: permission denied; run belay as root or with sudo", path), err}
	case errors.Is(err, fs.ErrNotExist):
		return &plainError{fmt.Sprintf("there is no belay root at %s; check --root, or apply something first", path), err}
	case errors.Is(err, unix.ENOTDIR):
		return &plainError{fmt.Sprintf("root %s is not a directory; check --root", path), err}
	default:
		return fmt.Errorf("root %s: %w", path, err)
	}
}

// Unlocked names a root whose lock another process has, for reading only. What
// belay stores can be read at any moment, as it must be after a crash.
func Unlocked(dir string) (*Root, error) {
	path, err := resolve(dir)
	if err == nil {
		err = checkUsed(path)
	}
	if err != nil {
		return nil, explain(dir, err)
	}
	return &Root{Path: home(path)}, nil
}
