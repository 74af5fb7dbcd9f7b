package records

import (
	"context"
	"errors"
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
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

// heed gives the store's volumes the guards that only their records have.
func (c comparison) heed(ctx context.Context, listing Listing) error {
	filed := map[Key]model.Guard{}
	for _, record := range listing.Records {
		filed[record.Key()] = record.Volume.Guard
	}
	for _, volume := range c.volumes {
		if guard := filed[keyOf(volume)]; volume.Guard.With(guard) != volume.Guard {
			if err := c.heedOne(ctx, volume, guard); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c comparison) heedOne(ctx context.Context, volume *model.Volume, filed model.Guard) error {
	key := model.Key(volume.Ref(api.KindVolume))
	for {
		now, revision, err := store.Read[model.Volume](ctx, c.Store, key)
		if err != nil || now == nil || now.UID != volume.UID {
			return err
		}
		next := now.Heeding(filed)
		_, err = c.Store.Commit(ctx, store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: model.Encode(next)}})
		if !errors.Is(err, store.ErrConflict) {
			volume.Guard = next.Guard
			return err
		}
	}
}
