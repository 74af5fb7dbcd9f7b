package records

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Pools opens the pools that classes name, so that a listing includes them.
type Pools interface {
	// OpenPools returns, by the pool's ID, why each that the node cannot use was refused.
	OpenPools(ctx context.Context, paths []string) (map[string]string, error)
	// KeepThin keeps a disk volume's image from being reserved, unless it is already.
	KeepThin(ctx context.Context, handle string) error
}

// keepThin comes before the first record of a volume of format 1, whose image does not
// show what its class chose.
func (c Comparer) keepThin(ctx context.Context, volume *model.Volume) error {
	if c.Pools == nil || volume.Spec.CSI.Driver != builtin.Disk {
		return nil
	}
	class, _, err := store.Read[api.Class](ctx, c.Store, model.Key(api.Ref{Kind: api.KindClass, Name: volume.Spec.Class}))
	if class == nil || class.Spec.Parameters[builtin.ParameterPreallocate] != "false" {
		return err
	}
	return c.Pools.KeepThin(ctx, volume.Spec.CSI.Handle)
}

func (c Comparer) openPools(ctx context.Context) (refused map[string]string, err error) {
	if c.Pools == nil || c.Trial {
		return nil, nil
	}
	entries, _, err := c.Store.List(ctx, model.Prefix(api.KindClass, ""))
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		class, err := store.Decode[api.Class](entry)
		if err != nil {
			return nil, err
		}
		if path := builtin.PoolPath(class.Spec.Driver, class.Spec.Parameters); path != "" {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		return nil, nil
	}
	return c.Pools.OpenPools(ctx, paths)
}

// unread joins the reasons of the pools that could not be listed.
func unread(pools map[string]string) error {
	var failures []error
	for _, id := range slices.Sorted(maps.Keys(pools)) {
		if pools[id] != "" {
			failures = append(failures, errors.New(pools[id]))
		}
	}
	return errors.Join(failures...)
}
