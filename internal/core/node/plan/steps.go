package plan

import (
	"cmp"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Kind is a kind of step. Each has a row in rules, and a case in package node.
type Kind string

// The kinds of step.
const (
	// Sweep removes a staging or target directory that no record covers.
	Sweep Kind = "sweep"
	// Hold sets the hold on the volume's attachment, and Release clears it.
	Hold    Kind = "hold"
	Release Kind = "release"
	// Stage mounts the volume once for the node, and Unstage undoes that.
	Stage   Kind = "stage"
	Unstage Kind = "unstage"
	// Publish mounts the volume for one workload and verifies the mount, and
	// Unpublish undoes that.
	Publish   Kind = "publish"
	Unpublish Kind = "unpublish"
	// Expand grows the volume's device and filesystem. Nothing undoes it.
	Expand Kind = "expand"
)

// Step is something to do for a volume or, if Target is set, for one target.
type Step struct {
	Kind   Kind
	Target string
}

// String names the step among those of its volume.
func (s Step) String() string { return string(s.Kind) + s.Target }

// rules has every kind of step, in order of preference: teardown comes first.
var rules = []struct {
	kind Kind
	// due returns the targets that need the step now, or "" for the volume itself.
	due func(*volume) []string
	// apply writes an outcome into a copy of the record. It is nil for a step
	// whose result shows in the planner's other inputs.
	apply func(*Record, *Target, Outcome, time.Time)
}{
	{Sweep, sweepDue, nil},
	{Hold, holdDue, nil},
	{Release, releaseDue, nil},
	{Unpublish, unpublishDue, applyUnpublish},
	{Unstage, unstageDue, applyUnstage},
	{Stage, stageDue, applyStage},
	{Expand, expandDue, applyExpand},
	{Publish, publishDue, applyPublish},
}

func (v *volume) steps() []Step {
	if v.stopped() {
		return nil
	}
	var steps []Step
	for _, rule := range rules {
		for _, target := range rule.due(v) {
			steps = append(steps, Step{rule.kind, target})
		}
	}
	return steps
}

// Outcome is what came of a step.
type Outcome struct {
	// Began is the record as it was when the step began.
	Began  *Record
	Failed bool
	// StageDead is set if the step found the staging mount dead.
	StageDead bool
	// Filesystems is what a teardown found mounted.
	Filesystems []Filesystem

	// Accepted is set if the driver said yes to a publish, and Sighting is what
	// the kernel then showed.
	Accepted bool
	Sighting Sighting
	// Content is the revision of the files that were published.
	Content model.Revision
	// Growth is the size that an expand was for, and how it stands if that failed.
	Growth api.Growth
	// Number is different for each outcome in this process.
	Number uint64
}

// Apply returns the record after a step. An intent that was made while the step
// was in flight stays: a success confirms only what is still on its way up.
func Apply(record *Record, step Step, outcome Outcome, now time.Time) *Record {
	for _, rule := range rules {
		if rule.kind != step.Kind || rule.apply == nil {
			continue
		}
		next := record.clone()
		next.Filesystems = next.FilesystemsWith(outcome.Filesystems...)
		if outcome.StageDead {
			next.stageDied(now)
		}
		rule.apply(next, next.Target(step.Target), outcome, now)
		return next
	}
	return record
}

// forVolume is the answer of a due function for a step that has no target.
func forVolume(due bool) []string {
	if !due {
		return nil
	}
	return []string{""}
}

func (v *volume) forTargets(due func(*Target) bool) []string {
	var ids []string
	for i := range v.record.Targets {
		if t := &v.record.Targets[i]; due(t) {
			ids = append(ids, t.ID)
		}
	}
	return ids
}

// sweepDue waits for the store, which may name a directory that the journal lacks.
func sweepDue(v *volume) []string {
	if !v.known() {
		return nil
	}
	var targets []string
	for _, orphan := range v.Orphans {
		targets = append(targets, orphan.Target)
	}
	return targets
}

// holdDue takes the hold before there is a record. It takes it again for a
// record whose store was replaced, or restored and given a new epoch.
func holdDue(v *volume) []string {
	r := v.record
	if r == nil {
		return forVolume(v.firstWanted() != nil && v.lacksOnlyHold())
	}
	missing := v.known() && r.NeedsHold() && (!v.Held() || v.predatesMove(r)) && !v.FencedSince(r)
	return forVolume(missing && (r.Position.Store != v.Position.Store || v.Node.Reporting()))
}

// releaseDue clears the hold once nothing of the volume is left on the node,
// unless the volume is about to be set up through the same attachment.
func releaseDue(v *volume) []string {
	if v.record != nil || len(v.Orphans) > 0 || !v.Held() {
		return nil
	}
	return forVolume(v.firstWanted() == nil || !v.Attachment.CurrentFor(v.Node) || v.attachedElsewhere())
}

func unpublishDue(v *volume) []string {
	if !v.canTearDown() {
		return nil
	}
	return v.forTargets(isUndoing)
}

func applyUnpublish(_ *Record, t *Target, o Outcome, _ time.Time) {
	// If the workload gave the volume up during the call, the driver was still
	// told to keep its scratch data, so the call is made again.
	if o.Failed || t.Final && !o.Began.Target(t.ID).Final {
		return
	}
	t.Phase, t.Filesystem = Absent, Filesystem{}
	t.Health, t.Detail = Healthy, ""
	if t.serving() {
		t.Mount = NotServing
	}
}

func unstageDue(v *volume) []string {
	mayBeMounted := func(t *Target) bool { return t.Phase != Absent }
	return forVolume(v.canTearDown() && v.record.unstaging() && len(v.Orphans) == 0 && !v.record.Has(mayBeMounted))
}

func applyUnstage(r *Record, _ *Target, o Outcome, _ time.Time) {
	if !o.Failed {
		r.Stage, r.Filesystems, r.Dead = Absent, nil, false
		r.Size, r.Growth = 0, nil
	}
}

// stageDue stages only for a publish, so a volume that no one wants is left alone.
func stageDue(v *volume) []string {
	r := v.record
	return forVolume(r.Identified() && r.Stage == Uncertain && r.Has(v.needsPublish) && v.canSetUp())
}

func applyStage(r *Record, _ *Target, o Outcome, _ time.Time) {
	if !o.Failed && r.Stage == Uncertain {
		r.Stage = Confirmed
	}
}

func publishDue(v *volume) []string {
	if r := v.record; !r.Identified() || r.Stage != Confirmed || !v.canSetUp() {
		return nil
	}
	return v.forTargets(v.needsPublish)
}

func (v *volume) needsPublish(t *Target) bool {
	hasFiles := t.Use.Files != nil
	switch {
	case !v.wants(t) || !t.Phase.Up():
		return false
	case hasFiles && v.use(t.ID) == nil:
		return false // the files are in a store that cannot be read
	case hasFiles && t.Content < v.use(t.ID).Files.Revision:
		return true
	default:
		return t.Phase == Uncertain || t.republish
	}
}

func applyPublish(r *Record, t *Target, o Outcome, now time.Time) {
	if began := o.Began.Target(t.ID); !t.Phase.Up() || t.UID != began.UID || began.outdated(&Use{Use: t.Use}) {
		return // the target was given up, edited, or adopted by another workload, during the call
	}
	if !o.Accepted && r.Stage == Confirmed {
		r.Stage = Uncertain // the driver may have lost the stage, or never done it
	}
	if o.Failed {
		if t.serving() {
			t.Mount = Unverified
		}
		if o.Sighting.Health != Healthy {
			t.sighted(o.Sighting, now)
		}
		return
	}
	if t.HandedOut() && t.Filesystem != o.Sighting.Filesystem {
		t.NeedsRestart = now
	}
	t.Phase, t.Mount, t.Filesystem = Confirmed, Serving, o.Sighting.Filesystem
	t.Health, t.Detail = o.Sighting.Health, o.Sighting.Detail
	t.republish, t.confirmation = false, o.Number
	t.Content = o.Content
	if !o.Began.Position.sameHistory(r.Position) {
		t.Content = 0
	}
	if r.Exclusive() {
		r.Filesystems = r.FilesystemsWith(t.Filesystem)
	}
	// A borrowed volume may be moved to another filesystem.
	if r.Exclusive() && !r.Source.Traits().Borrowed {
		r.UUID = cmp.Or(r.UUID, o.Sighting.UUID)
	}
}
