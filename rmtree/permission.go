package rmtree

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// unlock gives a directory's owner full access to it. If that fails, as it does
// for anyone else, the removals that follow give the error.
func unlock(fd int, d *dir) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IRWXU == unix.S_IRWXU || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return
	}
	err := chmod(fd, stat.Mode|unix.S_IRWXU)
	if err == nil {
		d.State.lockedMode = stat.Mode
	}
}

// openLocked opens a directory that its mode forbids to read.
func openLocked(at int, d *dir) (int, error) {
	handle, err := treewalk.OpenPath(at, d.Name)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	unlock(handle, d)
	fd, err := treewalk.OpenDir(at, d.Name)
	if !errors.Is(err, unix.EACCES) {
		return fd, err
	}
	notRemoved := unix.Unlinkat(at, d.Name, unix.AT_REMOVEDIR)
	if notRemoved == nil {
		return -1, unix.ENOENT // it was empty, so there was no need to read it
	}
	return fd, err
}

// relock gives a directory that stays the mode that it had.
func relock(at int, d *dir) {
	mode := d.State.lockedMode
	if mode == 0 {
		return
	}
	d.State.lockedMode = 0
	fd, err := treewalk.OpenDir(at, d.Name)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode == mode|unix.S_IRWXU {
		_ = chmod(fd, mode) // the directory is reported as kept either way
	}
}

// chmod goes by descriptor, since a name could have become a symlink.
func chmod(fd int, mode uint32) error {
	mode &^= unix.S_IFMT
	err := unix.Fchmod(fd, mode)
	if errors.Is(err, unix.EBADF) { // an O_PATH descriptor
		return unix.Chmod(treewalk.ProcPath(fd), mode)
	}
	return err
}

// predictError returns the error that removing an entry is likely to give.
func predictError(at int, parent *dir, name string) error {
	if err := probe(at, name); err != nil {
		return err
	}
	err := unix.Faccessat(at, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	inTree := parent.Parent != nil
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && inTree && unix.Fstat(at, &stat) == nil && int(stat.Uid) == unix.Geteuid() {
		return nil // it would be unlocked
	}
	return err
}
