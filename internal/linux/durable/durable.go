// Package durable writes files and directories so that they outlast a power cut.
package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/linux/fault"
)

// WriteFile replaces a file with one that only its owner can read. After a
// crash or a power cut it has the old content or the new.
func WriteFile(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		fault.Point("file.before")
		err = file.Sync()
		fault.Point("file.synced")
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return fmt.Errorf("write %s: %w", path, err)
	}
	fault.Point("file.renamed")
	defer fault.Point("file.after")
	return syncParent(path)
}

// MakeDir makes a directory that only its owner can enter, and any missing parents.
func MakeDir(path string) error { return makeDir(path, 0o700) }

func makeDir(path string, mode fs.FileMode) error {
	err := os.Mkdir(path, mode)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeDir(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		err = os.Mkdir(path, mode)
	}
	if err == nil {
		return syncParent(path)
	}
	info, statErr := os.Stat(path)
	switch {
	case statErr != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory; move it away", path)
	default:
		return nil
	}
}

// SyncDir makes a directory's entries durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// syncParent skips a directory that may be written but not read, since that
// cannot be opened for a sync.
func syncParent(path string) error {
	if err := SyncDir(filepath.Dir(path)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}
