package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
)

// Cluster is what a service can ask of a store that many nodes share.
type Cluster interface {
	// Present returns the nodes that are in touch with the store, and Leader
	// the one that is controller, if any.
	Present(ctx context.Context) (map[string]bool, error)
	Leader(ctx context.Context) (string, error)
	// Fence is cluster.Fence, which it refuses while the node has its lease.
	Fence(ctx context.Context, node, by string, now time.Time) error
	// UpgradeWarnings says what an unfinished upgrade waits for.
	UpgradeWarnings() []string
	// Restored begins a new epoch.
	Restored(ctx context.Context) error
}

// nodeAction is something that an operator does to a node.
type nodeAction string

const (
	drainNode  nodeAction = "drain"
	resumeNode nodeAction = "resume"
	fenceNode  nodeAction = "fence"
	forgetNode nodeAction = "forget"
)

// changeNode acts on the named node, or else on this one, and returns which.
// By names the person who fences.
func (s *Service) changeNode(ctx context.Context, action nodeAction, name, by string) (api.Ref, error) {
	ref, err := checkRef(api.Ref{Kind: api.KindNode, Name: cmp.Or(name, s.config.Node)})
	by = cmp.Or(by, "an operator") + " on node " + s.config.Node
	switch now := s.config.Now().UTC(); {
	case err != nil:
	case action == drainNode:
		err = s.drain(ctx, ref)
	case action == resumeNode:
		err = cluster.Resume(ctx, s.config.Store, ref.Name)
	case ref.Name == s.config.Node:
		err = refuse(api.CodeConflict, ref, "is the node that was asked, so it is not off; %s it from another node", action)
	case action == fenceNode && s.config.Cluster != nil:
		err = s.config.Cluster.Fence(ctx, ref.Name, by, now)
	case action == fenceNode:
		err = cluster.Fence(ctx, s.config.Store, ref.Name, by, now)
	default:
		err = cluster.Forget(ctx, s.config.Store, ref.Name, now)
	}
	return ref, classify(ctx, err, api.CodeUnavailable, "the change may or may not have been stored, and is safe to repeat")
}

func (s *Service) drain(ctx context.Context, node api.Ref) error {
	if err := s.reader(ctx).checkDrain(node); err != nil {
		return err
	}
	return cluster.Drain(ctx, s.config.Store, node.Name)
}

// Restored says that the cluster's store was restored from a backup, or lost.
func (s *Service) Restored(ctx context.Context) error {
	if s.config.Cluster == nil {
		return refuse(api.CodeConflict, api.Ref{}, "this root is not part of a cluster; a single host notices a restored store by itself")
	}
	return classify(ctx, s.config.Cluster.Restored(ctx), api.CodeUnavailable, "the new epoch may not have begun; repeat the command")
}

// WaitDrained returns once the nodes have no volumes. It reports as WaitReady does.
func (s *Service) WaitDrained(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, reader.untilDrained)
}

func (r reader) untilDrained(ref api.Ref, found stored[api.Meta], _ bool) ([]api.Pending, error) {
	if ref.Kind != api.KindNode || !found.exists() {
		return nil, notFound(ref)
	}
	node, err := decode[model.Node](found.Entry)
	if err != nil {
		return nil, err
	}
	if !node.object.Drained && !node.object.Off() {
		return nil, refuse(api.CodeConflict, ref, "is neither drained nor fenced; it may have been resumed meanwhile")
	}
	entries, err := r.list(model.NodePrefix(ref.Name))
	notes := r.config.Notes.List(model.NodePrefix(ref.Name))
	var pending []api.Pending
	for _, entry := range entries {
		switch at, note := model.Parse(entry.Key), notes[entry.Key]; at.Kind {
		case api.KindAttachment:
			pending = append(pending, api.Pending{Ref: refOf(entry.Key), Step: api.StepDetach, Reason: note.Reason})
		case model.KindAssignment:
			if assignment, _ := decode[model.Assignment](entry); !assignment.object.Parked() {
				pending = append(pending, pendingVolumes(fromNote(at, note), api.StepReleased)...)
			}
			delete(notes, entry.Key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(notes)) {
		if at := model.Parse(key); at.Kind == model.KindAssignment && notes[key].State == api.StateUnknown {
			pending = append(pending, api.Pending{Ref: fromNote(at, notes[key]).Ref(api.KindWorkload), Reason: notes[key].Reason})
		}
	}
	return pending, err
}

// silent reports whether a node is known to be out of touch with the store.
func (r reader) silent(node string) bool {
	if r.config.Cluster == nil || node == r.config.Node {
		return false
	}
	present, err := r.present()
	return err == nil && !present[node]
}

func (r reader) nodes(q Query) ([]api.Node, error) {
	leader := r.config.Node
	if r.config.Cluster != nil {
		var err error
		leader, err = r.config.Cluster.Leader(r.ctx)
		if err != nil {
			return nil, classify(r.ctx, err, api.CodeUnavailable, "the store cannot be read")
		}
	}
	nodes, err := collect(r, api.KindNode, q, func(found stored[model.Node]) (api.Node, error) {
		n := found.object
		node := api.Node{Meta: n.Meta, Drivers: slices.Sorted(maps.Keys(n.Drivers))}
		node.Name = refOf(found.Key).Name
		node.Controller, node.Status = node.Name == leader, r.status(found.Entry, n.Meta, api.StateReady)
		now := &node.Status
		switch {
		case n.Off():
			now.State, now.Reason = api.StateFenced, fmt.Sprintf("by %s at %s", n.Fence.By, n.Fence.At.UTC().Format(time.RFC3339))
		case n.Fence != nil:
			now.State, now.Reason = api.StateUnknown, cmp.Or(now.Reason, "it is being fenced by "+n.Fence.By)
		case n.Drained:
			now.State = api.StateDrained
		case r.tooOld(node.Name):
			now.State, now.Reason = api.StateUnknown, "its belay is too old for the store; upgrade it; it keeps its volumes"
		case r.silent(node.Name) && n.Stopped:
			now.State, now.Reason = api.StateUnknown, "belay was stopped there; it keeps its volumes"
		case r.silent(node.Name):
			now.State, now.Reason = api.StateUnknown, "it is silent, and keeps its volumes until it returns or is fenced"
		case n.Reporting():
			now.State, now.Reason = api.StateWaiting, "it has yet to report its holds in the new epoch"
		}
		return node, nil
	})
	return slices.DeleteFunc(nodes, func(node api.Node) bool { return !node.Deleted.IsZero() }), err
}
