package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// tempPrefix starts the name of an image that is not yet whole.
const tempPrefix = ".new-"

// tempLocks holds a mutex for each directory, so that a pool which hangs holds up no other.
var tempLocks sync.Map

// lockTemps keeps a sweep from finding a new file before it is locked.
func lockTemps(dir string) (unlock func()) {
	lock, _ := tempLocks.LoadOrStore(dir, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	return lock.(*sync.Mutex).Unlock
}

// newTemp returns a file whose lock says that it is being worked on.
func newTemp(dir string) (image, error) {
	defer lockTemps(dir)()
	temp, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return image{}, err
	}
	if err := unix.Flock(int(temp.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return image{}, errors.Join(&fs.PathError{Op: "lock", Path: temp.Name(), Err: err}, temp.Close(), os.Remove(temp.Name()))
	}
	return image{temp}, nil
}

// sweepTemps removes the temporary images of creates that were killed. One that a
// dying mkfs still has locked waits for the next sweep.
func sweepTemps(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		unlock := lockTemps(dir)
		temp, err := openImage(filepath.Join(dir, entry.Name()), os.O_RDWR)
		unlock()
		if err != nil {
			continue
		}
		if unix.Flock(int(temp.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.Remove(temp.Name())
		}
		_ = temp.Close()
	}
}

func renameWithoutReplacing(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // a filesystem without the flag, such as NFS
		err = unix.Link(from, to)
	}
	if err != nil {
		return &fs.PathError{Op: "create", Path: to, Err: err}
	}
	return nil
}
