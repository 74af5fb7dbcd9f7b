package base

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
)

// EmptyingPatience is how long a request waits for the trash to be emptied. The rest is
// done in the background.
const EmptyingPatience = 3 * time.Second

// Trash moves a volume's data to the trash, if the request asks for that. The caller then
// deletes what is left at the path and beside it. That is all of the data if the trash is
// off, or the disk is so full that it cannot take one entry.
func Trash(ctx context.Context, root string, request driver.DeleteRequest, path string, beside ...string) error {
	if request.Trash == nil {
		return nil
	}
	keep, err := trash.Time(root)
	if err != nil || keep == 0 {
		return err
	}
	dir, item := filepath.Dir(path), trash.Item{Path: path, Beside: beside, Record: request.Trash, Keep: keep}
	err = trash.Put(ctx, item)
	for errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		if !reachableTrash(root).EmptyOldest(ctx, dir) {
			return ctx.Err()
		}
		err = trash.Put(ctx, item)
	}
	if err == nil && trash.NearlyFull(dir) {
		ctx, cancel := context.WithTimeout(ctx, EmptyingPatience)
		defer cancel()
		_ = reachableTrash(root).Relieve(ctx, dir) // what is left is done, and reported, in the background
	}
	return err
}

// NoRoomInTrash reports whether Trash would delete a volume's data at once, for its room.
func NoRoomInTrash(ctx context.Context, root, kind, handle string) bool {
	p, path, err := Locate(root, kind, handle)
	// Nothing is destroyed in a pool that cannot be reached.
	return err == nil && p.Probe() == nil && reachableTrash(root).WouldGiveWay(ctx, path)
}

func reachableTrash(root string) trash.Trash {
	all, _ := pool.AllTrash(root) // a pool that cannot be reached has no room to give
	return all
}

// Undelete answers a create request that asks for data from the trash.
func Undelete(ctx context.Context, root, kind string, request driver.CreateRequest) (model.Created, error) {
	from := request.Undelete
	path, err := DataPath(root, kind, from.Handle)
	if err != nil {
		return model.Created{}, err
	}
	return model.Created{Handle: from.Handle, Attributes: from.Attributes}, trash.Restore(ctx, from.Entry, path)
}

// Missing is the error for a volume's data or image that is not at its path.
func Missing(what, path string) error {
	advice := cmp.Or(trash.Advice(path), "restore it, or destroy the volume to start empty")
	return Errorf(driver.NotFound, "the volume's %s is missing from %s: %s", what, path, advice)
}
