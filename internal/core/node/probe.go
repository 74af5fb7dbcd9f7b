package node

import (
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// hungRecheck is how soon a mount that did not answer is asked again.
const hungRecheck = 5 * time.Second

// Suspect says that the mount table has changed in a staging or target directory.
func (n *Node) Suspect(point layout.Point) {
	if n.volumes[point.Volume] != nil {
		n.askForProbe(point.Volume)
	}
}

// Check returns tasks that probe a workload's mounts, for a caller who must
// know what the kernel shows now. They may be run beside the engine's own.
func (n *Node) Check(workload api.Ref) []engine.Task {
	var tasks []engine.Task
	for _, id := range sortedKeys(n.volumesOf[workload]) {
		// Whoever asks again may have removed the cause of a refusal.
		if slices.ContainsFunc(n.volumes[id].progress, func(p plan.Progress) bool { return p.Refused }) {
			n.volumeWork.Reset(id)
		}
		tasks = append(tasks, n.probeTask(id, func(t *plan.Target) bool { return t.Workload == workload })...)
	}
	return tasks
}

// CheckVolume is Check for all of one volume's mounts.
func (n *Node) CheckVolume(id string) []engine.Task {
	return n.probeTask(id, func(*plan.Target) bool { return true })
}

// Checklist returns what should be at the targets of the volumes that nothing is
// known to be wrong with.
func (n *Node) Checklist() []Expectation {
	all := make([]Expectation, 0, len(n.volumes))
	for id, v := range n.volumes {
		if r := v.record; r != nil && !r.Has(func(t *plan.Target) bool { return t.Phase != plan.Confirmed || t.Health != Healthy }) {
			for i := range r.Targets {
				all = append(all, probeExpectation(id, r, &r.Targets[i]))
			}
		}
	}
	return all
}

// expectation is what a publish of the target must mount.
func expectation(id string, r *plan.Record, t *plan.Target) Expectation {
	return Expectation{
		Point:    layout.Point{Volume: id, Target: t.ID},
		Block:    t.Use.Source.Block,
		ReadOnly: t.Use.ReadOnly || t.Use.Source.ReadOnly,
		UUID:     r.UUID,
		SubPaths: t.Use.SubPaths,
	}
}

// probeExpectation is what a probe of a confirmed target must find.
func probeExpectation(id string, r *plan.Record, t *plan.Target) Expectation {
	expect := expectation(id, r, t)
	expect.Filesystem = t.Filesystem
	if r.Source.Driver == builtin.Dir || r.Source.Driver == builtin.Disk {
		expect.Driver, expect.Handle = r.Source.Driver, r.Source.Handle
	}
	return expect
}

// askForProbe asks for one probe of a volume's confirmed targets.
func (n *Node) askForProbe(id string) {
	n.volumes[id].probesAsked++
	n.probeWork.Mark(id)
}

func (n *Node) planProbes(id string) []engine.Task {
	v := n.volumes[id]
	if v == nil || v.record == nil {
		return nil
	}
	if !v.probeAt.IsZero() && v.probeAt.After(n.config.Engine.Now()) {
		n.probeWork.MarkAt(id, v.probeAt)
	} else if !v.probeAt.IsZero() {
		v.probeAt = time.Time{}
		v.probesAsked++
	}
	if v.probesDone == v.probesAsked {
		return nil
	}
	tasks, asked := n.probeTask(id, func(*plan.Target) bool { return true }), v.probesAsked
	if len(tasks) == 0 {
		v.probesDone = asked
		return nil
	}
	done := tasks[0].Done
	tasks[0].Done = func(err error) {
		done(err)
		if err == nil {
			v.probesDone = asked
		}
	}
	return tasks
}

// probeTask returns one task for all the chosen targets, or none. Targets that
// die together are thus seen dead together.
func (n *Node) probeTask(id string, chosen func(*plan.Target) bool) []engine.Task {
	v, r := n.volumes[id], n.recordOf(id)
	if r == nil {
		return nil
	}
	var targets []plan.Target
	for i := range r.Targets {
		if t := &r.Targets[i]; t.Phase == plan.Confirmed && chosen(t) {
			targets = append(targets, *t)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	sightings := make([]Sighting, 0, len(targets))
	return []engine.Task{{
		Step: "probe", Lane: "probe", Looks: true,
		Run: func(ctx context.Context) error {
			for _, t := range targets {
				sighting, err := n.config.Host.Probe(ctx, probeExpectation(id, r, &t))
				if err != nil {
					return err
				}
				sightings = append(sightings, sighting)
			}
			return nil
		},
		Done: func(error) {
			now := n.config.Engine.Now()
			for i, sighting := range sightings {
				if next := plan.ApplyProbe(v.record, targets[i], sighting, now); next != v.record {
					n.setResult(id, v, next)
					n.volumeWork.Mark(id)
				}
				if sighting.Health == Hung {
					v.probeAt = now.Add(hungRecheck)
					n.probeWork.Mark(id)
				}
			}
		},
	}}
}
