// Package cluster holds the changes to a store that concern its nodes: joining,
// draining, fencing, and the new epoch that follows a restore.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/state"
	"github.com/belay-storage/belay/internal/store"
)

// Identify returns a store's identity, or nil if it is empty. It refuses a
// newer format.
func Identify(ctx context.Context, s store.Store) (*state.Cluster, error) {
	cluster, _, err := state.Read[state.Cluster](ctx, s, state.ClusterKey)
	if cluster != nil && cluster.Format > state.Format {
		return nil, fmt.Errorf("the store has format %d, and this belay reads up to %d; use a newer belay", cluster.Format, state.Format)
	}
	return cluster, err
}

// Found gives an empty store its identity. It is store.ErrConflict if another
// node was first.
func Found(ctx context.Context, s store.Store, name, id string) error {
	_, err := s.Commit(ctx, store.Txn{
		If:  map[string]store.Revision{state.ClusterKey: 0},
		Put: map[string][]byte{state.ClusterKey: state.Encode(state.Cluster{Format: state.Format, Name: name, Store: id})},
	})
	return err
}

// Join gives a node's name to a root, or confirms that the root has it. Only a
// forgotten node's name passes to another root.
func Join(ctx context.Context, s store.Store, name, root string, now time.Time) error {
	return update(ctx, s, name, func(node *state.Node) error {
		switch {
		case node.Name == "":
			node.Meta, node.Root = api.Meta{Name: name, Created: now}, root
		case !node.Deleted.IsZero():
			*node = state.Node{Meta: api.Meta{Name: name, Created: now}, Root: root, Term: node.Term, Epoch: node.Epoch, Reported: node.Reported}
		case node.Root != root:
			return refusal(api.CodeConflict, name,
				"another root has this name; choose another --node or, if that root is gone for good, fence the node and forget it first")
		}
		return nil
	})
}

// Stop records that belay was stopped on purpose, so that its silence is not
// taken for a crash.
func Stop(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *state.Node) error {
		node.Stopped = true
		return nil
	})
}

// Drain has a node's workloads released, and gives it no more.
func Drain(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *state.Node) error {
		node.Drained = true
		return nil
	})
}

// Resume undoes a drain or a fence. What a fence made void stays so.
func Resume(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *state.Node) error {
		node.Drained, node.Fence = false, nil
		return nil
	})
}

// Fence takes somebody's word that a node is off, which voids its holds.
func Fence(ctx context.Context, s store.Store, name, by string, now time.Time) error {
	return updateMember(ctx, s, name, func(node *state.Node) error {
		*node = node.Fenced(by, now)
		return nil
	})
}

// Forget removes a drained or fenced node from the lists, and frees its name.
// Its term is kept, so that its root finds its records void if it ever returns.
func Forget(ctx context.Context, s store.Store, name string, now time.Time) error {
	return updateMember(ctx, s, name, func(node *state.Node) error {
		if node.Off() {
			node.Deleted = now
			return nil
		}
		if !node.Drained {
			return refusal(api.CodeConflict, name, "is neither drained nor fenced; drain it or, if it is off, fence it first")
		}
		entries, _, err := s.List(ctx, state.NodePrefix(name))
		if err == nil && (len(entries) > 1 || node.Reporting()) {
			err = refusal(api.CodeConflict, name, "still has volumes; wait for belay node drain to end or, if the node is off, fence it")
		}
		node.Deleted = now
		return err
	})
}

// NewEpoch stops every attach, detach and reclaim until each node has stated
// its holds again or is fenced.
func NewEpoch(ctx context.Context, s store.Store, epoch string) error {
	for {
		entries, _, err := s.List(ctx, state.NodesPrefix)
		if err != nil {
			return err
		}
		var names []string
		for _, entry := range entries {
			if at := state.Parse(entry.Key); at.Kind == api.KindNode {
				names = append(names, at.Node)
			}
		}
		// Until the last node has the epoch, the cluster's own mark keeps all paused.
		if err = markEpoch(ctx, s, epoch, true); err == nil {
			for i := 0; i < len(names) && err == nil; i++ {
				err = update(ctx, s, names[i], func(node *state.Node) error {
					node.Epoch = epoch
					return nil
				})
			}
		}
		if err == nil {
			err = markEpoch(ctx, s, epoch, false)
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func markEpoch(ctx context.Context, s store.Store, epoch string, spreading bool) error {
	cluster, revision, err := state.Read[state.Cluster](ctx, s, state.ClusterKey)
	if err != nil {
		return err
	}
	if cluster == nil {
		return errors.New("the store is empty; restore it first")
	}
	cluster.Epoch, cluster.Paused = epoch, spreading
	_, err = s.Commit(ctx, store.Txn{
		If:  map[string]store.Revision{state.ClusterKey: revision},
		Put: map[string][]byte{state.ClusterKey: state.Encode(cluster)},
	})
	return err
}

func updateMember(ctx context.Context, s store.Store, name string, change func(*state.Node) error) error {
	return update(ctx, s, name, func(node *state.Node) error {
		if node.Name == "" || !node.Deleted.IsZero() {
			return refusal(api.CodeNotFound, name, "does not exist; belay get nodes lists those that do")
		}
		return change(node)
	})
}

// update changes a node's object by compare-and-swap. An absent one is zero.
func update(ctx context.Context, s store.Store, name string, change func(*state.Node) error) error {
	key := state.NodeKey(name)
	for {
		node, revision, err := state.Read[state.Node](ctx, s, key)
		if err != nil {
			return err
		}
		if node == nil {
			node = new(state.Node)
		}
		before := state.Encode(node)
		if err := change(node); err != nil {
			return err
		}
		after := state.Encode(node)
		if string(after) == string(before) {
			return nil
		}
		_, err = s.Commit(ctx, store.Txn{If: map[string]store.Revision{key: revision}, Put: map[string][]byte{key: after}})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func refusal(code api.Code, node, message string) error {
	return &api.Error{Code: code, Ref: api.Ref{Kind: api.KindNode, Name: node}, Message: message}
}
