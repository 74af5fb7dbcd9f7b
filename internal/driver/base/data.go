package base

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// maxHandle leaves room for a suffix in a file name of 255 bytes.
const maxHandle = 240

// CheckHandle refuses a handle that leads out of the driver's directory, or to a name
// there that starts with a dot.
func CheckHandle(kind, handle string) error {
	if name, _ := builtin.SplitHandle(handle); name == "" || len(name) > maxHandle || name[0] == '.' || strings.ContainsAny(name, "/\x00") {
		return Errorf(driver.Rejected,
			"%q cannot name a %s volume: use 1 to %d bytes, with no slash and no dot at the start", handle, kind, maxHandle)
	}
	return nil
}

// Locate returns a volume's pool, and where its data lies there. It reads only the root.
func Locate(root, kind, handle string) (pool.Pool, string, error) {
	if err := CheckHandle(kind, handle); err != nil {
		return pool.Pool{}, "", err
	}
	p, err := pool.Of(root, handle)
	if err != nil {
		return p, "", busy(err)
	}
	return p, p.Data(kind, handle), nil
}

// Use is Locate for a caller that will touch the data. It is Busy while the pool's disk is missing.
func Use(root, kind, handle string) (pool.Pool, string, error) {
	p, path, err := Locate(root, kind, handle)
	if err != nil {
		return p, "", err
	}
	if err := p.Use(kind); err != nil {
		return p, "", busy(err)
	}
	return p, path, nil
}

// DataPath is Use for a caller that needs only the path.
func DataPath(root, kind, handle string) (string, error) {
	_, path, err := Use(root, kind, handle)
	return path, err
}

// RefuseOtherClass fails if the handle has data in the other class, which a new,
// empty volume would seem to have lost.
func RefuseOtherClass(root, other, handle string) error {
	path, err := DataPath(root, other, handle)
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

// MakeParents durably makes the two directories above a DataPath.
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
