package records

import (
	"context"
	"errors"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// renames reports whether the record has a later claim name for a volume.
func (r Record) renames(volume *model.Volume) bool {
	return model.Provisioned(volume.Name) && r.Volume.Name == volume.Name && r.Volume.Renamed > volume.Renamed
}

// name gives a volume the record's claim name.
func (r Record) name(volume *model.Volume) {
	volume.Claim, volume.Renamed = r.Volume.Claim, r.Volume.Renamed
	if volume.Spec.ReservedFor.Name != "" {
		volume.Spec.ReservedFor = r.Volume.Claim
	}
}

// heed gives the store's volumes the guards and the claim names that only their records have.
func (c comparison) heed(ctx context.Context, listing Listing) error {
	byKey, byName := map[Key]Record{}, map[string]Record{}
	for _, record := range listing.Records {
		byKey[record.Key()], byName[record.Volume.Name] = record, record
	}
	for _, volume := range c.volumes {
		filed := byKey[keyOf(volume)]
		if volume.Provision != nil {
			filed = byName[volume.Name] // the store does not know its handle yet
		}
		if volume.Guard.With(filed.Volume.Guard) == volume.Guard && !filed.renames(volume) {
			continue
		}
		err := c.heedOne(ctx, volume, filed)
		for errors.Is(err, store.ErrConflict) {
			err = c.heedOne(ctx, volume, filed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c comparison) heedOne(ctx context.Context, volume *model.Volume, filed Record) error {
	key := model.Key(volume.Ref(api.KindVolume))
	now, revision, err := store.Read[model.Volume](ctx, c.Store, key)
	if err != nil || now == nil || now.UID != volume.UID {
		return err
	}
	txn := store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{}}
	next := now.Heeding(filed.Volume.Guard)
	if filed.renames(now) {
		filed.name(&next)
	}
	// The claim of the later name is newer than the store, so its data is retained, like any other such claim's.
	if next.Claim != now.Claim {
		next.Retained, next.Spec.Reclaim = true, api.Retain
		if err := c.dropClaim(ctx, now, txn); err != nil {
			return err
		}
	}
	txn.Put[key] = model.Encode(next)
	if _, err := c.Store.Commit(ctx, txn); err != nil {
		return err
	}
	*volume = next
	return nil
}

// dropClaim adds the removal of the claim that a volume had before it was renamed. One
// that a workload names stays, with no volume, so that the user is told what happened.
func (c comparison) dropClaim(ctx context.Context, volume *model.Volume, txn store.Txn) error {
	if volume.Claim.Name == "" {
		return nil
	}
	key := model.Key(volume.Claim)
	claim, revision, err := store.Read[model.Claim](ctx, c.Store, key)
	if err != nil || claim == nil || claim.Volume != volume.Name {
		return err
	}
	entries, _, err := c.Store.List(ctx, model.Prefix(api.KindWorkload, claim.Namespace))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		workload, err := store.Decode[api.Workload](entry)
		if err != nil || slices.ContainsFunc(workload.Spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == claim.Name }) {
			return err
		}
	}
	txn.If[key], txn.Put[key] = revision, nil
	return nil
}
