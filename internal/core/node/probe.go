package node

import (
	"context"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// hungRecheck is how soon a mount that did not answer is asked again.
const hungRecheck = 5 * time.Second

// Suspect says that the mount table has changed at a point.
func (n *Node) Suspect(point layout.Point) {
	if n.volumes[point.Volume] != nil {
		n.suspect(point.Volume)
	}
}

// Check returns tasks that probe a workload's mounts, for a caller who must
// have the kernel's word now. They may be run beside the engine's own.
func (n *Node) Check(workload api.Ref) []engine.Task {
	var tasks []engine.Task
	for _, id := range sortedKeys(n.volumesOf[workload]) {
		tasks = append(tasks, n.probeTask(id, func(t target) bool { return t.Workload == workload })...)
	}
	return tasks
}

// CheckVolume is Check for all of one volume's mounts.
func (n *Node) CheckVolume(id string) []engine.Task {
	return n.probeTask(id, func(target) bool { return true })
}

// Checklist returns what should be at the targets of the volumes that nothing is
// known to be wrong with.
func (n *Node) Checklist() []Expectation {
	all := make([]Expectation, 0, len(n.volumes))
	for id, v := range n.volumes {
		if r := v.record; r != nil && !r.has(func(t target) bool { return t.Phase != confirmed || t.health != Healthy }) {
			for i := range r.Targets {
				all = append(all, r.Targets[i].probed(id, r))
			}
		}
	}
	return all
}

// probed is what a probe of a confirmed target must find.
func (t *target) probed(id string, r *record) Expectation {
	expect := t.verified(id, r)
	if r.Source.Driver == builtin.Dir || r.Source.Driver == builtin.Disk {
		expect.Driver, expect.Handle = r.Source.Driver, r.Source.Handle
	}
	return expect
}

// suspect asks for one probe of a volume's confirmed targets.
func (n *Node) suspect(id string) {
	n.volumes[id].suspicions++
	n.probes.Mark(id)
}

func (n *Node) planProbes(id string) []engine.Task {
	v := n.volumes[id]
	if v == nil || v.record == nil {
		return nil
	}
	if !v.recheck.IsZero() && v.recheck.After(n.config.Engine.Now()) {
		n.probes.MarkAt(id, v.recheck)
	} else if !v.recheck.IsZero() {
		v.recheck = time.Time{}
		v.suspicions++
	}
	if v.probed == v.suspicions {
		return nil
	}
	tasks, suspicions := n.probeTask(id, func(target) bool { return true }), v.suspicions
	if len(tasks) == 0 {
		v.probed = suspicions
		return nil
	}
	done := tasks[0].Done
	tasks[0].Done = func(err error) {
		if done(err); err == nil {
			v.probed = suspicions
		}
	}
	return tasks
}

// probeTask returns one task for all the chosen targets, or none. Targets that
// die together are thus seen dead together.
func (n *Node) probeTask(id string, chosen func(target) bool) []engine.Task {
	v := n.volumes[id]
	if v == nil || v.record == nil {
		return nil
	}
	r := v.record
	var targets []target
	for _, t := range r.Targets {
		if t.Phase == confirmed && chosen(t) {
			targets = append(targets, t)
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
				sighting, err := n.config.Host.Probe(ctx, t.probed(id, r))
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
				if next := applyProbe(v.record, targets[i], sighting, now); next != v.record {
					n.setResult(id, v, next)
					n.work.Mark(id)
				}
				if sighting.Health == Hung {
					v.recheck = now.Add(hungRecheck)
					n.probes.Mark(id)
				}
			}
		},
	}}
}

// Serving reports whether some workload has the volume, confirmed and healthy.
func (n *Node) Serving(id string) bool {
	v := n.volumes[id]
	return v != nil && v.record != nil && v.record.has(func(t target) bool { return t.Phase == confirmed && !t.faulty() })
}

// Recorded returns a volume as the journal has it, if it does.
func (n *Node) Recorded(id string) model.Source {
	if v := n.volumes[id]; v != nil && v.record != nil {
		return v.record.Source
	}
	return model.Source{}
}
