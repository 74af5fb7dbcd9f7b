package plan

import (
	"fmt"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// planFences powers off a node that has been silent for long enough while
// another waits for a volume that it holds.
func (p *planner) planFences() {
	if p.present == nil {
		return
	}
	for _, key := range p.nodes.sortedKeys() {
		if node := p.nodes.get(key); !node.Off() && node.Deleted.IsZero() {
			p.planFence(key, node)
		}
	}
}

// planFence stores the intent first, since that stops the node from taking new holds.
func (p *planner) planFence(key string, node *model.Node) {
	deadline := p.noteSilentSince(node.Name).Add(p.config.FenceAfter)
	needed := p.config.Fences && p.silent(node.Name) && !node.Stopped && p.paused() == "" && p.blocksWorkload(node.Name)
	next := *node
	switch {
	case !needed && node.Fence != nil:
		next.Fence = nil
		p.write("cancel fence of "+node.Name, Writes{key: model.Encode(next)})
	case !needed:
	case node.Fence == nil && deadline.After(p.Now):
		if p.Again.IsZero() || deadline.Before(p.Again) {
			p.Again = deadline
		}
	case node.Fence == nil:
		next.Fence = &model.Fence{By: p.fencedBy(), At: p.Now}
		p.write("begin fence of "+node.Name, Writes{key: model.Encode(next)})
	default:
		p.do(Step{
			Kind: PowerOff, Name: powerOffStep(node.Name), object: key,
			Writes: Writes{key: model.Encode(node.Fenced(p.fencedBy(), p.Now))},
			Call:   &Call{Lane: fenceKey, Node: node.Name},
		})
	}
}

func (p *planner) fencedBy() string { return "the controller on node " + p.config.Node }

// noteSilentSince returns when a node was first found silent. If that is now, it
// records the time in the decision.
func (p *planner) noteSilentSince(node string) time.Time {
	if since, known := p.silentSince[node]; known || !p.silent(node) {
		return since
	}
	if p.newlySilent == nil {
		p.newlySilent = map[string]time.Time{}
	}
	p.newlySilent[node] = p.Now
	return p.Now
}

// blocksWorkload reports whether a node holds a volume that a workload elsewhere waits for.
func (p *planner) blocksWorkload(node string) bool {
	for _, a := range p.attachments.linkedTo(model.NodeKey(node)) {
		if !a.Held || p.fencedSince(node, a.Term) || !singleNode(a.Source.Access) || a.Source.Inline() {
			continue
		}
		if successor := p.successor(node, a.Source.Driver, a.NodeID); successor != nil && !p.silent(successor.Name) {
			return false
		}
		for _, key := range p.closure(volumeTopic(a.Source.ID())) {
			if w := p.workloads.get(key); w != nil && w.Deleted.IsZero() && w.Spec.Node != node && p.takesWorkloads(w.Spec.Node) {
				return true
			}
		}
	}
	return false
}

func (p *planner) takesWorkloads(name string) bool {
	node := p.nodeNamed(name)
	return node != nil && !p.silent(name) && !node.Drained && node.Fence == nil
}

// silentHint ends a reason that names a node: if that is silent, it says what can be done.
func (p *planner) silentHint(name string) string {
	switch node, failure := p.nodeNamed(name), p.failure(fenceKey, powerOffStep(name)); {
	case node == nil || !p.silent(name):
		return ""
	case failure != nil:
		return "; that node is silent, and fencing it failed: " + failure.Message
	case node.Fence != nil:
		return "; that node is silent, and is being fenced"
	case node.Stopped:
		return fmt.Sprintf("; belay was stopped there; start it or, once the host is off, run belay node fence %s", name)
	default:
		return fmt.Sprintf("; that node is silent; once it is off, run belay node fence %s", name)
	}
}

// planNode says what only the controller knows of a node.
func (p *planner) planNode(node *model.Node) {
	beingFenced := node.Fence != nil && !node.Off()
	if failure := p.failure(fenceKey, powerOffStep(node.Name)); failure != nil && beingFenced {
		p.say(p.key, api.StateUnknown, "fencing it failed: "+failure.Message)
	} else {
		p.say(p.key, "", "")
	}
}
