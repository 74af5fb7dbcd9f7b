package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Identify returns a store's identity, or nil if it is empty. It refuses a
// newer format.
func Identify(ctx context.Context, s store.Store) (*model.Cluster, error) {
	entry, err := s.Get(ctx, model.ClusterKey)
	if err != nil {
		return nil, err
	}
	return Decode(entry)
}

// Decode is Identify for the entry of model.ClusterKey.
func Decode(entry store.Entry) (*model.Cluster, error) {
	cluster, err := store.Decode[model.Cluster](entry)
	if cluster != nil && cluster.Format > model.Format {
		return nil, fmt.Errorf("the store has format %d, and this belay reads up to %d; use a newer belay", cluster.Format, model.Format)
	}
	return cluster, err
}

// Found gives an empty store its identity. It is store.ErrConflict if another
// node was first.
func Found(ctx context.Context, s store.Store, name, id string) error {
	return found(ctx, s, model.Cluster{Name: name, Store: id})
}

// Refound is Found for a store that replaces a lost one. It starts in an epoch,
// so that each node that joins states its holds before anything is detached.
func Refound(ctx context.Context, s store.Store, name, id string) error {
	return found(ctx, s, model.Cluster{Name: name, Store: id, Epoch: id})
}

func found(ctx context.Context, s store.Store, cluster model.Cluster) error {
	cluster.Format = model.Format
	_, err := s.Commit(ctx, store.Txn{
		If:  map[string]model.Revision{model.ClusterKey: 0},
		Put: map[string][]byte{model.ClusterKey: model.Encode(cluster)},
	})
	return err
}

// Import makes an empty store a copy of a single host's, under a new identity.
// No node uses it until the copy is whole, and the same root can finish one
// that was interrupted.
func Import(ctx context.Context, to store.Store, entries []store.Entry, name, id, root string) error {
	err := found(ctx, to, model.Cluster{Name: name, Store: id, Importer: root})
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return err
	}
	cluster, revision, err := store.Read[model.Cluster](ctx, to, model.ClusterKey)
	if err != nil {
		return err
	}
	if cluster == nil || cluster.Importer != root {
		return store.ErrConflict
	}
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry store.Entry) bool { return entry.Key == model.ClusterKey })
	cluster.Importer = ""
	for _, entry := range append(entries, store.Entry{Key: model.ClusterKey, Value: model.Encode(cluster)}) {
		txn := store.Txn{If: map[string]model.Revision{model.ClusterKey: revision}, Put: map[string][]byte{entry.Key: entry.Value}}
		if _, err := to.Commit(ctx, txn); err != nil {
			return fmt.Errorf("copy %s: %w", entry.Key, err)
		}
	}
	return nil
}

// Pause stops every attach, detach and reclaim until there is a new epoch,
// unless one has been begun since the given one.
func Pause(ctx context.Context, s store.Store, epoch string) error {
	return updateCluster(ctx, s, func(cluster *model.Cluster) { cluster.Paused = cluster.Paused || cluster.Epoch == epoch })
}

// NewEpoch stops every attach, detach and reclaim until each node has stated
// its holds again or is fenced.
func NewEpoch(ctx context.Context, s store.Store, epoch string) error {
	// Until the last node has the epoch, the cluster's own mark keeps all paused.
	if err := updateCluster(ctx, s, func(cluster *model.Cluster) { cluster.Epoch, cluster.Paused = epoch, true }); err != nil {
		return err
	}
	entries, _, err := s.List(ctx, model.NodesPrefix)
	if err == nil {
		err = disarm(ctx, s, entries)
	}
	for _, entry := range entries {
		if at := model.Parse(entry.Key); at.Kind == api.KindNode && err == nil {
			err = update(ctx, s, at.Node, func(node *model.Node) error {
				node.Epoch, node.Doubted = epoch, true
				node.Unlisted++
				return nil
			})
		}
	}
	if err != nil {
		return err
	}
	return updateCluster(ctx, s, func(cluster *model.Cluster) { cluster.Paused = cluster.Paused && cluster.Epoch != epoch })
}

func updateCluster(ctx context.Context, s store.Store, change func(*model.Cluster)) error {
	return swap(ctx, s, model.ClusterKey, func(cluster *model.Cluster) error {
		if cluster.Store == "" {
			return errors.New("the store is empty")
		}
		change(cluster)
		return nil
	})
}

// swap changes an object by compare-and-swap. An absent one is zero.
func swap[T any](ctx context.Context, s store.Store, key string, change func(*T) error) error {
	for {
		object, revision, err := store.Read[T](ctx, s, key)
		if err != nil {
			return err
		}
		if object == nil {
			object = new(T)
		}
		before := model.Encode(object)
		if err := change(object); err != nil {
			return err
		}
		after := model.Encode(object)
		if slices.Equal(after, before) {
			return nil
		}
		_, err = s.Commit(ctx, store.Txn{If: map[string]model.Revision{key: revision}, Put: map[string][]byte{key: after}})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
