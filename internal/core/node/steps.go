package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// laneAgain ends the lane of calls that confirm what is already mounted, so that
// after a restart they do not keep new workloads waiting.
const laneAgain = "/again"

// task turns a step into work for the engine. Every kind of step has its case here.
func (n *Node) task(id string, v *volume, desired plan.Desired, step plan.Step) engine.Task {
	switch step.Kind {
	case plan.Sweep:
		return n.sweepTask(id, v, step)
	case plan.Hold, plan.Release:
		return n.holdTask(id, v, desired, step)
	case plan.Stage:
		c := n.newCall(id, v, desired, step)
		c.again = len(c.record.Filesystems) > 0
		if c.record.NeedsHold() && v.hold != plan.HoldFresh {
			c.hold = n.mirror.Txn(nil, n.attachmentKey(id), model.NodeKey(n.config.Name))
		}
		return n.callTask(v, step, c, c.stage)
	case plan.Publish:
		c := n.newCall(id, v, desired, step)
		c.again, c.owner = c.target.HandedOut(), ownerDue(desired, step.Target)
		c.neighbours, c.twins = n.neighbours(c.record, c.target), n.twins(c.record, c.target)
		return n.callTask(v, step, c, c.publish)
	case plan.Expand:
		return n.expandTask(id, v, desired, step)
	case plan.Unpublish:
		c := n.newCall(id, v, desired, step)
		return n.callTask(v, step, c, c.unpublish)
	case plan.Unstage:
		c := n.newCall(id, v, desired, step)
		return n.callTask(v, step, c, c.unstage)
	}
	return engine.Task{Step: step.String(), Run: func(context.Context) error {
		return fmt.Errorf("this belay cannot take the step %q, which is a bug; please report it", step.Kind)
	}}
}

func (n *Node) newCall(id string, v *volume, desired plan.Desired, step plan.Step) *call {
	c := &call{
		config: &n.config, point: layout.Point{Volume: id, Target: step.Target},
		record: v.record, target: v.record.Target(step.Target), releasing: desired.Releasing(step.Target),
	}
	if d := n.drivers[v.record.Source.Driver]; d != nil {
		c.driver, c.mountGroup = d.Driver, d.Info.MountGroup
	}
	if desired.Attachment != nil {
		c.attachContext = desired.Attachment.Context
	}
	return c
}

// callTask runs a call under the volume's lock, and gives its outcome to the planner.
func (n *Node) callTask(v *volume, step plan.Step, c *call, run func(context.Context) error) engine.Task {
	id, probesAsked := c.point.Volume, v.probesAsked
	lane := c.record.Source.Driver + "/node"
	if c.again {
		lane += laneAgain
	}
	return engine.Task{
		Step: step.String(), Lane: lane, Locks: []string{id}, Run: run,
		Done: func(err error) {
			if v.probesAsked != probesAsked {
				n.askForProbe(id) // a probe made during the call skipped what is confirmed only now
			}
			if v.hold == plan.HoldFresh {
				v.hold = plan.HoldUnchecked
			}
			if err == nil && step.Kind == plan.Publish {
				// A twin may have been handed out during the call. The next call then fails, and says so.
				err = checkTwins(c.outcome.Sighting.Filesystem, n.twins(c.record, c.target))
			}
			n.outcomes++
			c.outcome.Began, c.outcome.Failed, c.outcome.Number = c.record, err != nil, n.outcomes
			n.setResult(id, v, plan.Apply(v.record, step, c.outcome, n.config.Engine.Now()))
		},
	}
}

// holdTask sets or clears the hold.
func (n *Node) holdTask(id string, v *volume, desired plan.Desired, step plan.Step) engine.Task {
	next := plan.NextAttachment(n.config.Name, desired, v.record, step)
	beforeRecord := next.Held && v.record == nil
	txn := n.mirror.Txn(map[string][]byte{n.attachmentKey(id): model.Encode(next)}, model.NodeKey(n.config.Name))
	return n.commit(step.String(), txn, func(revision model.Revision) {
		switch {
		case beforeRecord && revision != 0:
			v.hold, v.takenAt = plan.HoldTaken, revision
		case v.hold == plan.HoldTaken:
			v.hold = plan.HoldUnchecked
		}
	})
}

func (n *Node) sweepTask(id string, v *volume, step plan.Step) engine.Task {
	c := &call{config: &n.config, point: layout.Point{Volume: id, Target: step.Target}}
	return engine.Task{
		Step: step.String(), Lane: string(plan.Sweep), Locks: []string{id}, Run: c.clear,
		Done: func(err error) {
			if err == nil {
				v.orphans = slices.DeleteFunc(slices.Clone(v.orphans), func(p layout.Point) bool { return p == c.point })
			}
		},
	}
}
