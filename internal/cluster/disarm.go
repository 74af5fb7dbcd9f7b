package cluster

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/state"
	"github.com/belay-storage/belay/internal/store"
)

// errGone ends the change of an object that no longer exists.
var errGone = errors.New("gone")

// disarm deals with the deletions that were under way when a backup was taken.
// They have long since finished, and the same names may now stand for newer
// workloads and newer data, which they must not be repeated on.
func disarm(ctx context.Context, s store.Store, ofNodes []store.Entry) error {
	volumes, _, err := s.List(ctx, state.Prefix(api.KindVolume, ""))
	if err != nil {
		return err
	}
	claims, _, err := s.List(ctx, state.Prefix(api.KindClaim, ""))
	if err != nil {
		return err
	}
	workloads, _, err := s.List(ctx, state.Prefix(api.KindWorkload, ""))
	if err != nil {
		return err
	}
	marked, home := map[string]bool{}, map[string]string{}
	for _, entry := range append(claims, workloads...) {
		// A claim reads as a workload with no node.
		object, err := state.Decode[api.Workload](entry)
		if err != nil {
			return err
		}
		marked[entry.Key], home[entry.Key] = !object.Deleted.IsZero(), object.Spec.Node
	}
	drained := map[string]bool{}
	for _, entry := range ofNodes {
		if state.Parse(entry.Key).Kind == api.KindNode {
			node, _ := state.Decode[state.Node](entry)
			drained[state.Parse(entry.Key).Node] = node != nil && node.Drained
		}
	}

	for _, entry := range volumes {
		if volume, _ := state.Decode[state.Volume](entry); volume == nil || !volume.Destroy && !marked[state.Key(volume.Claim)] {
			continue
		}
		if err := edit(ctx, s, entry.Key, func(volume *state.Volume) {
			if volume.Destroy {
				volume.Destroy, volume.Deleted = false, time.Time{}
			}
			volume.Spec.Reclaim = api.Retain
		}); err != nil {
			return err
		}
	}
	// A released assignment adopts nothing, and speaks only for its own UID.
	for _, entry := range ofNodes {
		at := state.Parse(entry.Key)
		workload := state.Key(api.Ref{Kind: api.KindWorkload, Namespace: at.Namespace, Name: at.Name})
		if at.Kind != state.KindAssignment || home[workload] == "" || !marked[workload] && home[workload] == at.Node && !drained[at.Node] {
			continue
		}
		if err := edit(ctx, s, entry.Key, func(a *state.Assignment) { a.Release = true }); err != nil {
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
