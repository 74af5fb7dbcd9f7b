package cluster

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// errGone ends the change of an object that no longer exists.
var errGone = errors.New("gone")

// disarm deals with the deletions that were under way when a backup was taken.
// They have long since finished, and the same names may now stand for newer
// workloads and newer data, which they must not be repeated on.
func disarm(ctx context.Context, s store.Store, ofNodes []store.Entry) error {
	volumes, _, err := s.List(ctx, model.Prefix(api.KindVolume, ""))
	if err != nil {
		return err
	}
	claims, _, err := s.List(ctx, model.Prefix(api.KindClaim, ""))
	if err != nil {
		return err
	}
	workloads, _, err := s.List(ctx, model.Prefix(api.KindWorkload, ""))
	if err != nil {
		return err
	}
	marked, home, declared := map[string]bool{}, map[string]string{}, map[string]*api.Workload{}
	for _, entry := range append(claims, workloads...) {
		// A claim reads as a workload with no node.
		object, err := store.Decode[api.Workload](entry)
		if err != nil {
			return err
		}
		marked[entry.Key], home[entry.Key] = !object.Deleted.IsZero(), object.Spec.Node
		declared[entry.Key] = object
	}
	drained := map[string]bool{}
	for _, entry := range ofNodes {
		if model.Parse(entry.Key).Kind == api.KindNode {
			node, _ := store.Decode[model.Node](entry)
			drained[model.Parse(entry.Key).Node] = node != nil && node.Drained
		}
	}

	for _, entry := range volumes {
		if volume, _ := store.Decode[model.Volume](entry); volume == nil || !volume.Destroy && !marked[model.Key(volume.Claim)] {
			continue
		}
		if err := edit(ctx, s, entry.Key, func(volume *model.Volume) {
			*volume = volume.Spared()
		}); err != nil {
			return err
		}
	}
	// A released assignment adopts nothing, and speaks only for its own UID.
	for _, entry := range ofNodes {
		at := model.Parse(entry.Key)
		workload := model.Key(api.Ref{Kind: api.KindWorkload, Namespace: at.Namespace, Name: at.Name})
		if at.Kind != model.KindAssignment || home[workload] == "" {
			continue
		}
		w := declared[workload]
		release := marked[workload] || home[workload] != at.Node || drained[at.Node]
		if !release && w.Edition == 0 {
			continue
		}
		if err := edit(ctx, s, entry.Key, func(a *model.Assignment) {
			a.Release = a.Release || release
			// A volume that an edit took out may have been put back since, under the same UID.
			if a.UID == w.UID && !marked[workload] {
				a.Uses = slices.DeleteFunc(a.Uses, func(use model.Use) bool { return use.Superseded(w) })
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// edit changes an object if it still exists.
func edit[T any](ctx context.Context, s store.Store, key string, change func(*T)) error {
	err := swap(ctx, s, key, func(object *T) error {
		if reflect.ValueOf(object).Elem().IsZero() {
			return errGone
		}
		change(object)
		return nil
	})
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}
