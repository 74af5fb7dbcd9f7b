package node

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
)

// stepSweep removes a point that no record has.
const stepSweep api.Step = "sweep"

// step is something to do for a volume, or for one of its targets.
type step struct {
	kind   api.Step
	target string
}

func (s step) String() string { return string(s.kind) + s.target }

// plan returns the steps that the record's intents call for, teardown first.
// Any one of them may be taken next, once the record is durable.
func plan(s situation, r *record) []step {
	if s.frozen {
		return nil
	}
	var steps []step
	if s.known() {
		for _, point := range s.orphans {
			steps = append(steps, step{stepSweep, point.Target})
		}
	}
	if r == nil {
		return append(steps, planHold(s)...)
	}
	if s.known() && r.needsHold() && !s.held() && !s.void(r) && (r.Standing.Store != s.standing.Store || s.node.Reporting()) {
		steps = append(steps, step{kind: api.StepHold})
	}
	if s.driver == nil && r.identified() && !s.forgotten() {
		return steps
	}
	return append(append(steps, planDown(s, r)...), planUp(s, r)...)
}

// forgotten reports whether the operator has said that the volume's driver is gone for good.
func (d desired) forgotten() bool {
	return slices.ContainsFunc(d.uses, func(u use) bool { return u.release && u.Forgotten })
}

// planHold takes the hold before there is a record, and gives it back after.
func planHold(s situation) []step {
	wanted := s.firstWanted() != nil
	switch {
	case wanted && s.obstacle(nil) == wait{step: api.StepHold}:
		return []step{{kind: api.StepHold}}
	case !s.held() || len(s.orphans) > 0:
		return nil
	case !wanted || !s.attachment.CurrentFor(s.node) || s.misplaced(nil):
		return []step{{kind: api.StepRelease}}
	default:
		return nil
	}
}

func planDown(s situation, r *record) []step {
	var steps []step
	for _, t := range r.Targets {
		if t.Phase == undoing {
			steps = append(steps, step{api.StepUnpublish, t.ID})
		}
	}
	if r.Stage == undoing && len(s.orphans) == 0 && !r.has(func(t target) bool { return t.Phase != absent }) {
		steps = append(steps, step{kind: api.StepUnstage})
	}
	return steps
}

func planUp(s situation, r *record) []step {
	if !r.Stage.up() || !r.identified() || s.obstacle(r) != (wait{}) {
		return nil
	}
	var steps []step
	for _, t := range r.Targets {
		if s.due(t) {
			steps = append(steps, step{api.StepPublish, t.ID})
		}
	}
	if len(steps) > 0 && r.Stage == uncertain {
		return []step{{kind: api.StepStage}}
	}
	return steps
}

// due reports whether the target needs a publish, and can have one.
func (s situation) due(t target) bool {
	needsStore := t.Use.Files != nil
	switch {
	case !s.wants(t) || !t.Phase.up() || needsStore && s.use(t.ID) == nil:
		return false
	case needsStore && t.Content < s.use(t.ID).Files.Revision:
		return true
	default:
		return t.Phase == uncertain || t.refresh
	}
}

func (s step) point(volume string) layout.Point {
	return layout.Point{Volume: volume, Target: s.target}
}
