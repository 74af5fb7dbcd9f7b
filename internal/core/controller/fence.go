package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// fenceKey is the one key of all fencing, so that nodes are fenced one at a time.
const fenceKey = "#fence"

// Fencer lets the controller power a silent node off.
type Fencer struct {
	// After is how long a node must have been silent.
	After time.Duration
	// PowerOff succeeds only once the node is off.
	PowerOff func(ctx context.Context, node string) error
}

// SetPresent says which nodes are in touch with the store. Until it is called,
// none counts as silent. It may be called between Load and Begin.
func (c *Controller) SetPresent(present map[string]bool) {
	if !c.read {
		c.present = maps.Clone(present)
		return
	}
	var changed []string
	for _, key := range slices.Sorted(maps.Keys(c.nodes)) {
		if name := c.nodes[key].Name; c.present == nil && !present[name] || c.present != nil && c.present[name] != present[name] {
			changed = append(changed, key)
			delete(c.silentSince, name)
		}
	}
	c.present = maps.Clone(present)
	c.mark(append(c.closure(changed...), fenceKey))
}

func (v *view) silent(node string) bool { return v.present != nil && !v.present[node] }

// planFences powers off a node that has been silent for long enough while
// another waits for a volume that it holds.
func (v *view) planFences() decision {
	var d decision
	for _, key := range slices.Sorted(maps.Keys(v.nodes)) {
		node := v.nodes[key]
		if node.Off() || !node.Deleted.IsZero() || v.present == nil {
			continue
		}
		if _, ok := v.silentSince[node.Name]; !ok && v.silent(node.Name) {
			v.silentSince[node.Name] = v.now
		}
		deadline, next := v.silentSince[node.Name].Add(v.fencer.After), *node
		needed := v.fencer.PowerOff != nil && v.silent(node.Name) && !node.Stopped && v.paused() == "" && v.blocks(node.Name)
		switch {
		case !needed && node.Fence != nil:
			next.Fence = nil
			d.write("spare "+node.Name, writes{key: model.Encode(next)})
		case !needed:
		case node.Fence == nil && deadline.After(v.now):
			if d.again.IsZero() || deadline.Before(d.again) {
				d.again = deadline
			}
		case node.Fence == nil:
			next.Fence = &model.Fence{By: "the controller on node " + v.node, At: v.now}
			d.write("intend "+node.Name, writes{key: model.Encode(next)})
		default:
			d.do(v.powerOff(node))
		}
	}
	return d
}

func (v *view) powerOff(node *model.Node) step {
	key, powerOff := model.NodeKey(node.Name), v.fencer.PowerOff
	fenced := node.Fenced("the controller on node "+v.node, v.now)
	return step{name: powerOffStep(node.Name), lane: fenceKey, read: []string{key},
		call: func(ctx context.Context, _ store.Store) (writes, error) {
			return writes{key: model.Encode(fenced)}, powerOff(ctx, node.Name)
		},
		failed: []string{key}}
}

func powerOffStep(node string) string { return "power off " + node }

// blocks reports whether a node holds a volume that a workload elsewhere waits for.
func (v *view) blocks(node string) bool {
	for _, a := range among(v, v.attachments, model.NodeKey(node)) {
		if !a.Held || v.void(node, a.Term) || !singleNode(a.Source.Access) || a.Source.Inline() {
			continue
		}
		// To power the old name off would stop the node that now runs on its machine.
		if heir := v.heir(node, a.Source.Driver, a.NodeID); heir != nil && !v.silent(heir.Name) {
			return false
		}
		for _, key := range v.closure(volumeTopic(a.Source.ID())) {
			if w := v.workloads[key]; w != nil && w.Deleted.IsZero() && w.Spec.Node != node && v.willing(w.Spec.Node) {
				return true
			}
		}
	}
	return false
}

func (v *view) willing(name string) bool {
	node := v.nodeNamed(name)
	return node != nil && !v.silent(name) && !node.Drained && node.Fence == nil
}

// silence adds to a reason why the node that it names does not let go.
func (v *view) silence(name string) string {
	node := v.nodeNamed(name)
	switch {
	case node == nil || !v.silent(name):
		return ""
	case v.failure(fenceKey, powerOffStep(name)) != nil:
		return fmt.Sprintf("; that node is silent, and fencing it failed: %v", v.failure(fenceKey, powerOffStep(name)))
	case node.Fence != nil:
		return "; that node is silent, and is being fenced"
	case node.Stopped:
		return fmt.Sprintf("; belay was stopped there; start it or, once the host is off, run belay node fence %s", name)
	default:
		return fmt.Sprintf("; that node is silent; once it is off, run belay node fence %s", name)
	}
}

// planNode says what only the controller knows of a node.
func (v *view) planNode(key string) decision {
	var d decision
	if err := v.failure(fenceKey, powerOffStep(v.nodes[key].Name)); err != nil {
		d.say(key, api.StateUnknown, "fencing it failed: "+err.Error())
	} else {
		d.say(key, "", "")
	}
	return d
}
