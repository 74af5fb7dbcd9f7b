package node

import (
	"reflect"
	"slices"

	"github.com/belay-storage/belay/internal/core/builtin"
)

// intend returns the record with every intent that the situation calls for, or
// nil once there is nothing left to remember. It returns r itself if nothing
// changes. No step acts on an intent before that is durable.
func intend(s situation, r *record) *record {
	if s.frozen {
		return r
	}
	var next *record
	switch u := s.firstWanted(); {
	case r != nil:
		next = r.clone()
	case u != nil && s.obstacle(nil) == wait{}:
		next = &record{Boot: s.boot, Standing: s.standing}
		next.prepare(s, u)
	default:
		return nil
	}

	identify(s, next)
	if s.void(next) {
		next.abandon()
	} else if next.identified() {
		followUses(s, next)
	}
	vacate(s, next)
	repair(s, next)
	resume(s, next)
	// Nothing needs undoing, and a full disk would have no room for the intent to.
	needless := s.unused && !next.has(func(t target) bool { return !t.Final })
	if needless || !retire(s, next) {
		return nil
	}
	restamp(s, next)
	if reflect.DeepEqual(next, r) {
		return r
	}
	if s.known() && next.Standing.Store == s.standing.Store {
		next.Standing.Revision = s.standing.Revision
	}
	return next
}

// prepare settles how the volume is staged, for as long as it stays so.
func (r *record) prepare(s situation, u *use) {
	r.Source, r.Label, r.Group = u.Source, mountLabel(u.Use), u.Group
	r.Stages = s.driver.Stages && !u.Source.Inline()
}

// identify completes a record that was rebuilt from paths alone.
func identify(s situation, r *record) {
	if r.identified() || s.driver == nil {
		return
	}
	r.Source = s.source(nil)
	r.Stages = r.Stages || s.driver.Stages && !r.Source.Inline()
	if r.needsHold() && !s.held() {
		r.Standing = standing{} // no store has heard of its hold yet
	}
	if u := s.firstWanted(); u != nil {
		r.Group = u.Group
		if len(r.Filesystems) == 0 { // a mounted volume keeps the label that the kernel shows
			r.Label = mountLabel(u.Use)
		}
	}
}

// followUses adds, adopts and gives up targets as the assignments say. A target
// that none of them mentions is left exactly as it is.
func followUses(s situation, r *record) {
	ready := s.obstacle(r) == wait{} || s.won
	for i := range s.uses {
		u := &s.uses[i]
		t := r.target(u.target)
		if u.release && t != nil && (t.UID == "" || t.UID == u.KeptFrom) && t.UID != u.uid {
			t.take(u)
		}
		switch {
		case u.release && u.Keep:
			if t != nil && t.UID == u.uid && t.parks() {
				t.Phase = undoing
			}
		case u.release && t != nil && t.UID == u.uid:
			t.giveUp()
		case u.release && len(r.Targets) == 0 && r.Stage.up():
			r.Stage = undoing
		case u.release, t != nil && (t.Final || t.UID == u.uid), r.Stage == undoing, clash(r, u) != "":
		case t != nil:
			t.take(u)
		case ready:
			r.ensure(u.target).take(u)
		}
	}
}

// parks reports whether a target whose data is kept has yet to be unmounted. What
// is in memory would go with its mount, so that stays.
func (t *target) parks() bool {
	return t.Phase.up() && t.Use.Source.Attributes[builtin.AttrMemory] != "true"
}

// take gives the target to a use. An adopted one is published again as it
// stands, so it keeps the attributes that the driver has already seen.
func (t *target) take(u *use) {
	attributes, adopted := t.Use.Attributes, t.UID != ""
	t.Workload, t.UID, t.Use, t.Content = u.workload, u.uid, u.Use, 0
	if adopted {
		t.Use.Attributes = attributes
	}
	if t.Phase == confirmed {
		t.Phase = uncertain
	}
}

// repair undoes what was found dead or wrong, so that it is set up again. It
// unmounts nothing that still serves a workload, or that no source explains.
func repair(s situation, r *record) {
	if s.obstacle(r) != (wait{}) {
		return
	}
	deadStage := r.Dead && r.Stage.up() && !r.has(func(t target) bool { return t.Phase.up() && !s.wants(t) })
	broke := deadStage
	for i := range r.Targets {
		t := &r.Targets[i]
		if t.Phase.up() && s.wants(*t) && (t.faulty() || deadStage && t.Phase == uncertain) {
			r.Dead = r.Dead || t.health == Dead
			t.Phase, broke = undoing, true
		}
	}
	switch {
	case !broke || !r.Stage.up():
	case r.has(func(t target) bool { return t.Phase.up() }):
		r.Stage, r.Dead = uncertain, false
	default:
		r.Stage = undoing
	}
}

// resume sets out again for the targets that are wanted and have been undone.
func resume(s situation, r *record) {
	if r.Stage == undoing || s.obstacle(r) != (wait{}) && !s.won {
		return
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		if t.Phase == absent && s.wants(*t) {
			t.Phase = uncertain
		}
		if t.Phase.up() && r.Stage == absent {
			r.Stage = uncertain
		}
	}
}

// retire lets the volume follow its last target down, and reports whether the
// record must stay.
func retire(s situation, r *record) bool {
	if r.Stage.up() && len(r.Targets) > 0 && !r.has(func(t target) bool { return !t.Final }) {
		r.Stage = undoing
	}
	// The attachment takes over as the volume's record, so it must exist first.
	handedOver := !r.needsHold() || s.held() || s.void(r)
	if r.Stage.up() || r.Stage == absent && handedOver {
		r.Targets = slices.DeleteFunc(r.Targets, func(t target) bool { return t.Final && t.Phase == absent })
	}
	return r.Stage != absent || len(r.Targets) > 0 || !handedOver
}

// restamp makes the record answer to the present store once that has its hold.
func restamp(s situation, r *record) {
	if !s.known() || s.void(r) || r.needsHold() && !s.held() {
		return
	}
	if r.Standing.Store != s.standing.Store || r.Standing.Epoch != s.standing.Epoch {
		r.Standing = s.standing
		for i := range r.Targets {
			r.Targets[i].Content = 0 // it was a revision of another history
		}
	}
	if s.held() {
		r.NodeID = s.attachment.NodeID
	}
}
