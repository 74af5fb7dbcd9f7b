package plan

import (
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
)

// Decision is what the planner makes of one volume.
type Decision struct {
	// Steps are in order of preference, and any one of them may be taken next.
	Steps []Step
	// SaveFirst is set while the steps must wait for the record to be on disk.
	SaveFirst bool
	// Progress has an entry for each use, and one for each target of a workload
	// that the store does not mention.
	Progress []Progress
	// Problems are those that no workload's progress shows.
	Problems []string
}

// Plan says what to do next for a record that [Intend] has returned, and what
// the volume's workloads wait for.
func Plan(desired Desired, record *Record, observed Observed) Decision {
	v := &volume{desired, observed, record}
	return Decision{Steps: v.steps(), SaveFirst: v.Journal != Saved, Progress: v.progress(), Problems: v.problems()}
}

// volume is all that the planner is told. The record is nil if there is none.
type volume struct {
	Desired
	Observed
	record *Record
}

// wait is a step that is not done, and why if there is more to say. The zero
// wait means that nothing is waited for.
type wait struct {
	step   api.Step
	reason string
}

// obstacle says what keeps the volume from being staged and published.
func (v *volume) obstacle() wait {
	source := v.Source(v.record)
	switch {
	case v.stopped():
		return wait{api.StepUnknown, v.Reason}
	case v.Driver == nil:
		return wait{api.StepStage, notConnected(source.Driver)}
	case source.Traits().NodeLocal:
		return wait{}
	case !v.known():
		return wait{api.StepHold, v.Reason}
	case v.Node.Fence != nil:
		return wait{api.StepHold, "this node is fenced; run belay node resume once it may hold volumes again"}
	case v.Attachment == nil || v.Node.Boot != v.Boot || !v.Attachment.CurrentFor(v.Node) || v.attachedElsewhere():
		return wait{step: api.StepAttach}
	case !v.Attachment.Held || v.record == nil && v.Hold != HoldTaken:
		return wait{step: api.StepHold}
	default:
		return wait{}
	}
}

func (v *volume) canSetUp() bool { return v.obstacle() == wait{} }

// lacksOnlyHold reports whether taking the hold is all that set-up waits for.
func (v *volume) lacksOnlyHold() bool { return v.known() && v.obstacle() == wait{step: api.StepHold} }

// canTearDown reports whether the driver is there to undo its work. belay
// unmounts without it only if it is not known, or is gone for good.
func (v *volume) canTearDown() bool {
	return v.record != nil && (v.Driver != nil || !v.record.Identified() || v.forgotten())
}

// attachedElsewhere reports whether the attachment is under another ID than the
// driver now gives this node, as when the root has come up in another VM. While
// a workload still has the volume mounted, the attachment clearly reaches this
// machine, so the answer is false.
func (v *volume) attachedElsewhere() bool {
	a := v.Attachment
	renamed := a != nil && v.Driver != nil && a.NodeID != "" && a.NodeID != v.Driver.NodeID
	return renamed && !v.record.Has((*Target).reachedInThisBoot)
}

func notConnected(name string) string {
	return fmt.Sprintf("driver %s is not connected; start it with its socket in the root's %s directory", name, layout.Drivers)
}

// HoldAgrees reports whether the store shows a hold exactly if the record needs
// one. After a restore, the cluster goes on once that is so for every volume.
func HoldAgrees(desired Desired, record *Record, observed Observed) bool {
	switch {
	case observed.Journal != Saved:
		return false
	case record == nil:
		return !desired.Held() || len(observed.Orphans) > 0
	case desired.FencedSince(record):
		return true
	case !record.Identified() && desired.Attachment != nil && !desired.Held():
		return false
	default:
		return record.Position.sameHistory(desired.Position) && (desired.Held() || !record.NeedsHold())
	}
}

// reachedInThisBoot reports whether the volume was seen at the target since the machine started.
func (t *Target) reachedInThisBoot() bool { return t.HandedOut() || t.serving() && t.Mount != Assumed }
