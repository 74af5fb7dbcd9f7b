package base

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// maxHandle leaves room for a suffix in a file name of 255 bytes.
const maxHandle = 240

// DataPath returns where a driver keeps a volume's data. No handle leads out
// of the driver's directory, or to a name there that starts with a dot. It is
// Busy while the pool's disk is missing.
func DataPath(root, kind, handle string) (string, error) {
	path, err := PathOf(root, kind, handle)
	if err != nil {
		return "", err
	}
	if err := usePool(root, kind); err != nil {
		return "", err
	}
	return path, nil
}

// PathOf is DataPath for a caller that only looks. It does no I/O.
func PathOf(root, kind, handle string) (string, error) {
	if handle == "" || len(handle) > maxHandle || handle[0] == '.' || strings.ContainsAny(handle, "/\x00") {
		return "", Errorf(driver.Rejected,
			"%q cannot name a %s volume: use 1 to %d bytes, with no slash and no dot at the start", handle, kind, maxHandle)
	}
	if kind == builtin.Disk {
		handle += ".img"
	}
	return filepath.Join(root, layout.Volumes, kind, handle), nil
}

// RefuseOtherClass fails if the name has data in the other class, which a new,
// empty volume would seem to have lost.
func RefuseOtherClass(root, other, name string) error {
	path, err := DataPath(root, other, name)
	if err != nil {
		return err
	}
	switch _, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return Errorf(driver.Rejected,
		"this volume already has data in class %s, at %s: ask for class %[1]s, or use another name", other, path)
}

// MakeParents durably makes the two directories between the root and a DataPath.
func MakeParents(path string) error {
	kind := filepath.Dir(path)
	for _, dir := range []string{filepath.Dir(kind), kind} {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		// Also if it exists: whoever made it may have been killed before this.
		if err := SyncDir(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

// MakeData makes a directory that any user can write to. One that exists keeps
// its mode, which its workload may have chosen.
func MakeData(path string) error {
	err := os.Mkdir(path, 0o777)
	if err == nil {
		return os.Chmod(path, 0o777) // a umask or a default ACL may have narrowed it
	}
	if info, statErr := os.Lstat(path); statErr == nil && info.IsDir() {
		return nil
	}
	return err
}

// SyncDir makes a directory's entries durable. A missing one has none.
func SyncDir(path string) error {
	if err := durable.SyncDir(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
