package plan

import (
	"reflect"
	"slices"

	"github.com/belay-storage/belay/internal/core/builtin"
)

// Intend returns the record with every intent that is now called for, or nil
// once there is nothing left to remember. It returns the record that it was
// given if nothing changes.
func Intend(desired Desired, record *Record, observed Observed) *Record {
	v := &volume{desired, observed, record}
	switch {
	case v.stopped():
		return record
	case record != nil:
		v.record = record.clone()
	case v.firstWanted() != nil && v.canSetUp():
		v.record = v.newRecord(v.firstWanted())
	default:
		return nil
	}
	next := v.record

	v.identify()
	if v.FencedSince(next) {
		v.giveUpAll()
	} else if next.Identified() {
		v.followUses()
	}
	v.leaveOldAttachment()
	v.undoFaulty()
	v.setUpAgain()
	if observed.Untouched(record) && !next.Has(notFinal) {
		// Nothing needs undoing, and a full disk would have no room to record a teardown.
		return nil
	}
	v.retire()
	if next.Stage == Absent && len(next.Targets) == 0 && v.storeRemembers() {
		return nil
	}
	v.followStore()

	if reflect.DeepEqual(next, record) {
		return record
	}
	if v.known() && next.Position.Store == v.Position.Store {
		next.Position.Revision = v.Position.Revision
	}
	return next
}

// newRecord settles how the volume is staged, for as long as it stays staged.
func (v *volume) newRecord(u *Use) *Record {
	return &Record{
		Source: u.Source, Label: mountLabel(u.Use), Group: u.Group,
		Stages: v.Driver.Stages && !u.Source.Inline(),
		Boot:   v.Boot, Position: v.Position,
	}
}

// identify completes a record that was rebuilt from paths alone.
func (v *volume) identify() {
	r := v.record
	if r.Identified() || v.Driver == nil {
		return
	}
	r.Source = v.Source(nil)
	r.Stages = r.Stages || v.Driver.Stages && !r.Source.Inline()
	if r.NeedsHold() && !v.Held() {
		r.Position = Position{} // no store has its hold yet
	}
	if u := v.firstWanted(); u != nil {
		r.Group = u.Group
		if len(r.Filesystems) == 0 { // a mounted volume keeps the label that the kernel shows
			r.Label = mountLabel(u.Use)
		}
	}
}

func (v *volume) giveUpAll() {
	r := v.record
	for i := range r.Targets {
		r.Targets[i].giveUp()
	}
	if r.Stage.Up() {
		r.Stage = Undoing
	}
}

// mayAddWork reports whether a set-up may be intended. A hold that was just
// taken is enough, because the record must then say what it was taken for.
func (v *volume) mayAddWork() bool { return v.canSetUp() || v.Hold == HoldTaken }

// followUses adds, adopts and gives up targets as the assignments say. A target
// that none of them mentions is left exactly as it is.
func (v *volume) followUses() {
	mayAdd := v.mayAddWork()
	for i := range v.Uses {
		if u := &v.Uses[i]; u.Release {
			v.record.followRelease(u)
		} else {
			v.record.followWanted(u, mayAdd)
		}
	}
}

func (r *Record) followWanted(u *Use, mayAdd bool) {
	t := r.Target(u.Target)
	switch {
	case t != nil && t.UID == u.UID && !t.outdated(u):
		t.Kept = false
	case t != nil && t.Final, r.unstaging():
		// An earlier teardown must finish first.
	case r.conflict(u) != "":
		// It waits until the volume is free of the other settings.
	case t != nil:
		t.assign(u)
	case mayAdd:
		r.ensure(u.Target).assign(u)
	}
}

func (r *Record) followRelease(u *Use) {
	t := r.Target(u.Target)
	// A release also covers a target of no known workload, and the data that was
	// kept for this workload under an earlier UID.
	if t != nil && t.UID != u.UID && (t.UID == "" || t.UID == u.KeptFrom) {
		t.assign(u)
	}
	own := t != nil && t.UID == u.UID
	switch {
	case u.Keep:
		if own {
			t.keep()
		}
	case own:
		t.giveUp()
	case len(r.Targets) == 0 && r.Stage.Up():
		r.Stage = Undoing
	}
}

// keep releases a target whose data stays on the node.
func (t *Target) keep() {
	t.Kept = true
	if t.unmountsWhenKept() {
		t.Phase = Undoing
	}
}

// unmountsWhenKept reports whether a target whose data is kept has yet to be
// unmounted. Data in memory would go with its mount, so that mount stays.
func (t *Target) unmountsWhenKept() bool {
	return t.Phase.Up() && t.Use.Source.Attributes[builtin.AttrMemory] != "true"
}

// assign gives the target to a use. One that another workload or edition had is
// published again without being unmounted, so it keeps the attributes that the driver saw.
func (t *Target) assign(u *Use) {
	attributes, adopted := t.Use.Attributes, t.UID != ""
	t.Workload, t.UID, t.Use, t.Content = u.Workload, u.UID, u.Use, 0
	t.Kept = false
	if adopted {
		t.Use.Attributes = attributes
	}
	if t.Phase == Confirmed {
		t.Phase = Uncertain
	}
}

// leaveOldAttachment tears down a wanted volume that is attached to another
// machine. Only when its record has ended and the hold is cleared may the
// controller detach it there, and attach it here.
func (v *volume) leaveOldAttachment() {
	if !v.attachedElsewhere() || !v.Held() || v.firstWanted() == nil {
		return
	}
	r := v.record
	for i := range r.Targets {
		if t := &r.Targets[i]; t.Phase.Up() {
			t.Phase = Undoing
		}
	}
	switch {
	case r.Stage.Up():
		r.Stage = Undoing
	case r.Stage == Absent:
		r.Targets = slices.DeleteFunc(r.Targets, func(t Target) bool { return t.Phase == Absent })
	}
}

// undoFaulty tears down what was found dead or wrong, so that it is set up again.
// It unmounts nothing that still serves a workload, or that no source explains.
func (v *volume) undoFaulty() {
	if !v.canSetUp() {
		return
	}
	r := v.record
	unexplained := func(t *Target) bool { return t.Phase.Up() && !v.wants(t) }
	stageDead := r.Dead && r.Stage.Up() && !r.Has(unexplained)
	faulty := stageDead
	for i := range r.Targets {
		t := &r.Targets[i]
		if t.Phase.Up() && v.wants(t) && (t.Faulty() || stageDead && t.Phase == Uncertain) {
			r.Dead = r.Dead || t.Health == Dead
			t.Phase = Undoing
			faulty = true
		}
	}
	if !faulty || !r.Stage.Up() {
		return
	}
	if r.Has(isUp) {
		// Another target may still work, so the stage is repeated and not undone.
		r.Stage, r.Dead = Uncertain, false
	} else {
		r.Stage = Undoing
	}
}

// setUpAgain intends the wanted targets that are absent, and the stage beneath them.
func (v *volume) setUpAgain() {
	r := v.record
	if r.unstaging() || !v.mayAddWork() {
		return
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		if t.Phase == Absent && v.wants(t) {
			t.Phase = Uncertain
		}
		if t.Phase.Up() && r.Stage == Absent {
			r.Stage = Uncertain
		}
	}
}

// retire unstages the volume after its last target, and drops the targets that
// are finished. The last ones stay until the volume is down, because they keep
// their workloads from being released.
func (v *volume) retire() {
	r := v.record
	if r.Stage.Up() && len(r.Targets) > 0 && !r.Has(notFinal) {
		r.Stage = Undoing
	}
	if r.Stage.Up() || r.Stage == Absent && v.storeRemembers() {
		r.Targets = slices.DeleteFunc(r.Targets, func(t Target) bool { return t.Final && t.Phase == Absent })
	}
}

// storeRemembers reports whether the record can end with no attachment being
// forgotten: the store has the attachment, a fence has dealt with it, or there is none.
func (v *volume) storeRemembers() bool {
	return !v.record.NeedsHold() || v.Held() || v.FencedSince(v.record)
}

// followStore moves the record to a new store or epoch, once that has its hold.
func (v *volume) followStore() {
	r := v.record
	if !v.known() || v.FencedSince(r) || r.NeedsHold() && !v.Held() || v.mayPredateMove() {
		return
	}
	if !r.Position.sameHistory(v.Position) {
		r.Position = v.Position
		for i := range r.Targets {
			r.Targets[i].Content = 0
		}
	}
	if v.Held() {
		r.NodeID = v.Attachment.NodeID
	}
}
