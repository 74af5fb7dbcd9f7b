// Package cluster holds the changes to a store that concern its nodes: joining,
// draining, fencing, and the new epoch that follows a restore.
package cluster

import (
	"context"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Join gives a node's name to a root, or confirms that the root has it. Only a
// forgotten node's name passes to another root.
func Join(ctx context.Context, s store.Store, name, root string, now time.Time) error {
	cluster, err := Identify(ctx, s)
	if err != nil {
		return err
	}
	return update(ctx, s, name, func(node *model.Node) error {
		switch {
		case node.Name == "" && cluster != nil:
			// It may be missing only because the store was restored, so it reports too.
			*node = model.Node{Meta: api.Meta{Name: name, Created: now}, Root: root, Epoch: cluster.Epoch, Unlisted: 1, Doubted: true}
		case node.Name == "":
			*node = model.Node{Meta: api.Meta{Name: name, Created: now}, Root: root, Unlisted: 1, Doubted: true}
		case !node.Deleted.IsZero():
			*node = model.Node{
				Meta: api.Meta{Name: name, Created: now}, Root: root,
				Term: node.Term, Epoch: node.Epoch, Reported: node.Reported, Unlisted: 1, Doubted: true,
			}
		case node.Root != root:
			return refusal(api.CodeConflict, name,
				"another root has this name; choose another --node or, if that root is gone for good, fence the node and forget it first")
		}
		return nil
	})
}

// Stop records that belay was stopped on purpose, so that losing touch with it is
// not taken for a crash.
func Stop(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		node.Stopped = true
		return nil
	})
}

// Relist has a node compare its data and records with the store before any claim
// is given a new volume there.
func Relist(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		node.Unlisted++
		return nil
	})
}

// Drain has a node's workloads released, and gives it no more.
func Drain(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		node.Drained = true
		return nil
	})
}

// Resume undoes a drain or a fence. What a fence made void stays so.
func Resume(ctx context.Context, s store.Store, name string) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		node.Drained, node.Fence = false, nil
		return nil
	})
}

// Fence records that a node is off, and who said so. That voids its holds.
func Fence(ctx context.Context, s store.Store, name, by string, now time.Time) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		*node = node.Fenced(by, now)
		return nil
	})
}

// Forget removes a drained or fenced node from the lists, and frees its name.
// Its term is kept, so that its root finds its records void if it ever returns.
func Forget(ctx context.Context, s store.Store, name string, now time.Time) error {
	return updateMember(ctx, s, name, func(node *model.Node) error {
		if node.Off() {
			node.Deleted = now
			return nil
		}
		if !node.Drained {
			return refusal(api.CodeConflict, name, "is neither drained nor fenced; drain it or, if it is off, fence it first")
		}
		entries, _, err := s.List(ctx, model.NodePrefix(name))
		if err == nil && (len(entries) > 1 || node.Reporting()) {
			err = refusal(api.CodeConflict, name, "still has volumes; wait for belay node drain to end, and move or delete the workloads that have an emptyDir there; or, if the node is off, fence it")
		}
		node.Deleted = now
		return err
	})
}

func updateMember(ctx context.Context, s store.Store, name string, change func(*model.Node) error) error {
	return update(ctx, s, name, func(node *model.Node) error {
		if node.Name == "" || !node.Deleted.IsZero() {
			return refusal(api.CodeNotFound, name, "does not exist; belay get nodes lists those that do")
		}
		return change(node)
	})
}

func update(ctx context.Context, s store.Store, name string, change func(*model.Node) error) error {
	return swap(ctx, s, model.NodeKey(name), change)
}

func refusal(code api.Code, node, message string) error {
	return &api.Error{Code: code, Ref: api.Ref{Kind: api.KindNode, Name: node}, Message: message}
}
