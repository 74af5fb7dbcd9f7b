package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// KeepThin notes that a volume's class chose to have no reserve, for an image that was
// made before images had notes.
func (d Driver) KeepThin(_ context.Context, handle string) error {
	v, err := d.volume(handle)
	if err != nil {
		return err
	}
	n, err := v.readNote()
	if err != nil || n.Thin || !v.thin() {
		return err
	}
	n.Thin = true
	v.keepNote(n)
	return nil
}

// mayBeMeantThin reports an image of the time before notes and records, whose class has
// not been looked up yet. Its record is written once that is done.
func (v Volume) mayBeMeantThin() bool {
	if !model.Provisioned(v.Name) {
		return false
	}
	_, err := os.Lstat(v.Pool.Record(builtin.Disk, v.Name))
	return errors.Is(err, fs.ErrNotExist)
}
