package records

import (
	"context"
	"fmt"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

// Trashed is the record that goes to the trash with a volume.
type Trashed struct {
	Record
	// Claim is set if the volume still had one.
	Claim *model.Claim `json:"claim,omitempty"`
}

// release drops the record of a volume that is about to be deleted, unless the record
// forbids that. Every deletion of a volume passes here, whatever the store believes.
func release(ctx context.Context, files Files, key Key, decided model.Guard) error {
	filed, err := files.Get(ctx, key)
	if err != nil {
		return fmt.Errorf("read the volume's record: %w", err)
	}
	if why := filed.Volume.Guard.Forbids(decided); why != "" {
		return &driver.Error{Code: driver.Guarded, Message: "the volume's data is kept, because " + why}
	}
	if err := files.Drop(ctx, key); err != nil {
		return fmt.Errorf("remove the volume's record: %w", err)
	}
	return nil
}

// guardFiler is the capability of FileGuard, which no driver has: Keep answers that call itself.
type guardFiler interface {
	fileGuard(context.Context, Record) error
}

// FileGuard writes the record of a volume whose guard has changed, on the node of a
// driver that Keep has returned.
var FileGuard = driver.Define(driver.Method{Name: "file guard"}, driver.NoResult(guardFiler.fileGuard),
	func(r Record) driver.Subject { return driver.Subject{Handle: r.Key().Handle} })

func fileGuard(ctx context.Context, files Files, record Record) error {
	filed, err := files.Get(ctx, record.Key())
	switch volume := record.Volume; {
	case err != nil:
		return err
	case filed.Volume.Name != "" && filed.Volume.Name != volume.Name:
		return nil // this volume is a second name for the data, and does not speak for the first
	case !model.Provisioned(volume.Name) && !volume.Guard.Protected:
		// A volume that was applied by hand has a record only while it is protected.
		return files.Drop(ctx, record.Key())
	default:
		return files.Put(ctx, record)
	}
}
