package apiserver

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/recordfiles"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// Pools is a Local that has pools.
type Pools interface {
	// VetPool says why this node cannot use a path as a pool. It changes nothing.
	VetPool(ctx context.Context, path string) error
	// DataTroubles answers each question, in a bounded time.
	DataTroubles(context.Context, []recordfiles.Question) ([]*recordfiles.Trouble, error)
}

// addPool has this node list the pool that a new class names. The controller asks another
// node to do so when a claim needs the pool there.
func (a *application) addPool(class api.Class) error {
	path, ref := builtin.PoolPath(class.Spec.Driver, class.Spec.Parameters), class.Ref(api.KindClass)
	if class.Spec.Driver == builtin.Dir && class.Spec.Parameters[builtin.ParameterEnforceSize] == "true" {
		if err := a.need(model.LimitedDirs, ref); err != nil {
			return err
		}
	}
	isNew := func(change api.Change) bool { return change.Ref == ref && change.Action == api.Created }
	if path == "" || !slices.ContainsFunc(a.changes, isNew) {
		return nil
	}
	if err := a.need(model.Pools, ref); err != nil {
		return err
	}
	// In a cluster the path may be meant for other nodes, and a watched file may be read before
	// the disk is mounted. There it is the claim that says what is wrong.
	if pools, ok := a.config.Local.(Pools); ok && a.config.Cluster == nil && a.Manifest == "" {
		if err := pools.VetPool(a.ctx, path); err != nil {
			refusal := refuse(api.CodeConflict, ref, "%v", err)
			refusal.Field = "parameters[" + builtin.ParameterPath + "]"
			return refusal
		}
	}
	return a.askToList(a.config.Node)
}

// askToList has a node compare its data and records with the store.
func (t *txn) askToList(name string) error {
	node, err := load[model.Node](t.reader, model.NodeKey(name))
	if err == nil && node.exists() {
		node.object.Unlisted++
		t.write(node.Entry, encode(node.object))
	}
	return err
}
