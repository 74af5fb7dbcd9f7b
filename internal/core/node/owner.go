package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/core/store"
)

// ownerDue reads the store's present word, since a target keeps the use that it began with.
func ownerDue(desired plan.Desired, target string) string {
	if i := slices.IndexFunc(desired.Uses, func(u plan.Use) bool { return u.Target == target }); i >= 0 {
		return desired.Uses[i].Owner
	}
	return ""
}

// finish is Host.Finish, which also gives a new volume its owner. The store learns of that
// before any workload has the volume. So a kill can only repeat it on a volume that nobody
// has used, and what a workload makes of the owner afterwards stands.
func (c *call) finish(ctx context.Context, request FinishRequest) (Sighting, error) {
	if c.owner == "" || request.ReadOnly || c.target.HandedOut() {
		return c.config.Host.Finish(ctx, request)
	}
	key := model.Key(api.Ref{Kind: api.KindVolume, Name: c.record.Source.Name})
	volume, revision, err := store.Read[model.Volume](ctx, c.config.Store, key)
	if err != nil {
		return Sighting{}, fmt.Errorf("ask whether the volume has been given its owner: %w", err)
	}
	if volume != nil && volume.Annotations[annotation.Owner.Name] != "" {
		request.Owner = c.owner
	}
	sighting, err := c.config.Host.Finish(ctx, request)
	if err != nil || request.Owner == "" || sighting.Health != Healthy {
		return sighting, err
	}
	delete(volume.Annotations, annotation.Owner.Name)
	done := store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: model.Encode(volume)}}
	if _, err := c.config.Store.Commit(ctx, done); err != nil {
		return Sighting{}, fmt.Errorf("record that the volume has been given its owner: %w", err)
	}
	return sighting, nil
}
