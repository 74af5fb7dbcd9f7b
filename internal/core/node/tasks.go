package node

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// task turns a step into work for the engine.
func (n *Node) task(id string, v *volume, s situation, step step) engine.Task {
	switch step.kind {
	case api.StepHold, api.StepRelease:
		return n.holdTask(id, v, s, step)
	case stepSweep:
		return n.sweepTask(v, step.point(id), step)
	}
	r := v.record
	c := &call{config: &n.config, point: step.point(id), record: r, target: r.target(step.target)}
	if d := n.drivers[r.Source.Driver]; d != nil {
		c.driver, c.mountGroup = d.Driver, d.Info.MountGroup
	}
	if step.kind == api.StepPublish {
		c.neighbours = n.neighbours(r, c.target)
	}
	if s.attachment != nil {
		c.attachContext = s.attachment.Context
	}
	if step.kind == api.StepStage && r.needsHold() && !v.fresh {
		c.hold = n.mirror.Txn(nil, n.attachmentKey(id), model.NodeKey(n.config.Name))
	}
	task := engine.Task{Step: step.String(), Lane: r.Source.Driver + "/node", Locks: []string{id}}
	if step.kind == api.StepStage && len(r.Filesystems) > 0 || c.target != nil && c.target.Filesystem != (Filesystem{}) && c.target.Phase.up() {
		// Confirming what is already mounted must not keep new workloads in line.
		task.Lane += "/again"
	}
	task.Run = func(ctx context.Context) error { return c.run(ctx, step.kind) }
	suspicions := v.suspicions
	task.Done = func(err error) {
		if v.suspicions != suspicions {
			n.suspect(id) // the probe that answered passed over what is confirmed only now
		}
		n.confirmations++
		c.outcome.failed, c.outcome.confirmation, v.fresh = err != nil, n.confirmations, false
		n.setResult(id, v, apply(v.record, step, c.outcome, n.config.Engine.Now()))
	}
	return task
}

// holdTask sets or clears the hold. A record whose attachment the store has
// lost brings it back, as one that the controller must confirm.
func (n *Node) holdTask(id string, v *volume, s situation, step step) engine.Task {
	var next model.Attachment
	if s.attachment != nil {
		next = *s.attachment
	} else {
		next = model.Attachment{Node: n.config.Name, Source: v.record.Source, NodeID: v.record.NodeID, Term: s.node.Term}
	}
	if next.Held = step.kind == api.StepHold; next.Phase != model.Attached {
		next.Phase = model.Attaching
	}
	first := next.Held && v.record == nil
	txn := n.mirror.Txn(map[string][]byte{n.attachmentKey(id): model.Encode(next)}, model.NodeKey(n.config.Name))
	return n.commit(step.String(), txn, func(revision model.Revision) {
		if v.wonAt = 0; first {
			v.wonAt = revision
		}
	})
}

func (n *Node) sweepTask(v *volume, point layout.Point, step step) engine.Task {
	c := &call{config: &n.config, point: point}
	return engine.Task{
		Step: step.String(), Lane: string(stepSweep), Locks: []string{point.Volume},
		Run: c.clear,
		Done: func(err error) {
			if err == nil {
				v.orphans = slices.DeleteFunc(slices.Clone(v.orphans), func(p layout.Point) bool { return p == point })
			}
		},
	}
}
