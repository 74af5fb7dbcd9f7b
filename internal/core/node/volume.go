package node

import (
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"

	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// volume is what the node has in memory for one volume.
type volume struct {
	record  *plan.Record
	journal journalEntry
	// uses and attachment are from the store, and declared is from Declare.
	uses, declared []plan.Use
	attachment     *model.Attachment
	// hold is as the planner defines it. takenAt is the revision that made it HoldTaken.
	hold    plan.HoldState
	takenAt model.Revision
	orphans []layout.Point
	// progress and problems are from the planner's latest decision.
	progress []plan.Progress
	problems []string
	// probesAsked counts the reasons to probe, and probesDone those that are answered.
	probesAsked, probesDone uint64
	// probeAt is when a hung mount is probed again.
	probeAt time.Time
}

// planVolume is the engine's question about one volume.
func (n *Node) planVolume(id string) []engine.Task {
	v := n.volumes[id]
	if v == nil {
		return nil
	}
	desired, observed := n.inputs(id, v)
	if next := plan.Intend(desired, v.record, observed); next != v.record {
		n.takeIntent(id, v, next, observed.Untouched(v.record))
		desired, observed = n.inputs(id, v)
	}
	decision := plan.Plan(desired, v.record, observed)

	var tasks []engine.Task
	for _, step := range decision.Steps {
		task := n.task(id, v, desired, step)
		if decision.SaveFirst {
			task.Run = nil
		}
		tasks = append(tasks, task)
	}
	if len(tasks) == 0 && n.unwritten[id] {
		n.nodeWork.Mark(workJournal)
	}
	if desired.Store == plan.Current && desired.Node.Reporting() {
		n.nodeWork.Mark(workRegister)
	}
	n.markRefusals(id, decision.Progress)
	n.setProgress(id, v, decision.Progress)
	n.setProblems(v, decision.Problems)
	if v.empty() && !n.volumeWork.Running(id) {
		delete(n.volumes, id)
	}
	return tasks
}

// markRefusals marks each use that waits for a stage or a publish which its driver rejects.
func (n *Node) markRefusals(id string, progress []plan.Progress) {
	for i, p := range progress {
		if p.Reason == "" || p.Step != api.StepStage && p.Step != api.StepPublish {
			continue
		}
		step := plan.Step{Kind: plan.Stage}
		if p.Step == api.StepPublish {
			step = plan.Step{Kind: plan.Publish, Target: layout.TargetID(p.Workload.Namespace, p.Workload.Name, p.Name)}
		}
		progress[i].Refused = driver.CodeOf(n.volumeWork.Failure(id, step.String())) == driver.Rejected
	}
}

// takeIntent replaces the record with the planner's. If the volume is untouched,
// no step was taken for the record that it replaces.
func (n *Node) takeIntent(id string, v *volume, next *plan.Record, untouched bool) {
	v.hold = plan.HoldUnchecked
	if v.record == nil {
		v.hold = plan.HoldFresh
	}
	n.setIntent(id, v, next)
	switch {
	case untouched && next == nil:
		v.journal.withdrawal = v.journal.intents
	case untouched:
		v.journal.untouched = v.journal.intents
	}
}

// empty reports whether there is nothing left to remember of the volume.
func (v *volume) empty() bool {
	return v.record == nil && v.journal.saved() && v.attachment == nil && len(v.uses)+len(v.declared)+len(v.orphans) == 0
}

// inputs gathers what the planner is told of a volume besides its record.
func (n *Node) inputs(id string, v *volume) (plan.Desired, plan.Observed) {
	// A directory that the record has come to cover is removed by its teardown.
	v.orphans = slices.DeleteFunc(v.orphans, v.record.Covers)

	desired := n.desired(id, v)
	observed := plan.Observed{
		ID: id, Root: n.config.Root, Boot: n.config.Boot,
		Journal: v.journal.state(), Hold: v.hold, Orphans: v.orphans, Failures: n.volumeWork.Failures(id),
	}
	if d := n.drivers[desired.Source(v.record).Driver]; d != nil {
		observed.Driver = &d.Info
	}
	if err := n.nodeWork.Failure(workJournal, workJournal); err != nil {
		observed.JournalFailure = err.Error()
	}
	if v.hold == plan.HoldTaken {
		// The attachment may have changed since, and a release in flight may yet change it.
		unchanged := desired.Held() && v.takenAt == n.mirror.Revision(n.attachmentKey(id))
		if !unchanged || n.volumeWork.Running(id) {
			observed.Hold = plan.HoldUnchecked
		}
	}
	return desired, observed
}
