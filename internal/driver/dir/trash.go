package dir

import (
	"context"
	"errors"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
)

// ListTrash implements driver.TrashKeeper, for disk volumes too.
func (d Driver) ListTrash(ctx context.Context, query driver.TrashQuery) (driver.TrashListing, error) {
	keep, err := trash.Time(d.Root)
	listing := driver.TrashListing{Time: keep}
	if query.Handle != "" {
		listing.NoRoom = base.NoRoomInTrash(ctx, d.Root, query.Driver, query.Handle)
		return listing, err
	}
	pools, unreached := pool.Reachable(d.Root)
	failures := []error{err, unreached}
	for _, p := range pools {
		entries, err := p.Trash().List()
		for i := range entries {
			entries[i].Pool = p.ID
		}
		listing.Entries, failures = append(listing.Entries, entries...), append(failures, err)
	}
	if err := errors.Join(failures...); err != nil {
		listing.Unread = err.Error()
	}
	return listing, nil
}

// DiscardTrash implements driver.TrashKeeper.
func (d Driver) DiscardTrash(ctx context.Context, id string) error {
	all, unreached := pool.AllTrash(d.Root)
	found, err := all.Discard(ctx, id, base.EmptyingPatience)
	if found {
		return err
	}
	return errors.Join(unreached, err)
}
