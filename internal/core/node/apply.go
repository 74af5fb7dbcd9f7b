package node

import (
	"cmp"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// outcome is what came of a step.
type outcome struct {
	failed bool
	// uid is that of the workload that a publish was for.
	uid string
	// published is set when the driver said yes, whatever the kernel then showed.
	published bool
	sighting  Sighting
	deadStage bool
	// final is set if an unpublish let the driver delete scratch data.
	final bool
	// filesystems is what a teardown found mounted.
	filesystems []Filesystem
	content     model.Revision
	// standing is the record's when the content was read.
	standing     standing
	confirmation uint64
}

// apply returns the record after a step. An intent that was made while the step
// was in flight stands: a success confirms only what is still on its way up.
func apply(r *record, s step, o outcome, now time.Time) *record {
	next := r.clone()
	next.saw(o.filesystems...)
	next.Dead = next.Dead || o.deadStage
	for i := range next.Targets {
		if t := &next.Targets[i]; o.deadStage && t.Phase == uncertain && t.Filesystem != (Filesystem{}) {
			t.NeedsRestart = now
		}
	}
	t := next.target(s.target)
	switch {
	case s.kind == api.StepPublish && t.Phase.up() && t.UID == o.uid:
		next.published(t, o, now)
	case o.failed:
	case s.kind == api.StepStage && next.Stage == uncertain:
		next.Stage = confirmed
	case s.kind == api.StepUnpublish && (o.final || !t.Final):
		t.Phase, t.Filesystem, t.health, t.detail, t.serving = absent, Filesystem{}, Healthy, "", false
	case s.kind == api.StepUnstage:
		next.Stage, next.Filesystems, next.Dead = absent, nil, false
	}
	return next
}

func (r *record) published(t *target, o outcome, now time.Time) {
	if !o.published && r.Stage == confirmed {
		r.Stage = uncertain // the driver may have lost the stage, or never done it
	}
	if t.unverified = o.failed; o.failed {
		if o.sighting.Health != Healthy {
			t.sighted(o.sighting, now)
		}
		return
	}
	if t.Filesystem != (Filesystem{}) && t.Filesystem != o.sighting.Filesystem {
		t.NeedsRestart = now
	}
	t.Phase, t.Filesystem, t.Content, t.bare, t.serving = confirmed, o.sighting.Filesystem, o.content, false, true
	t.health, t.detail, t.refresh, t.confirmation = o.sighting.Health, o.sighting.Detail, false, o.confirmation
	if o.standing.Store != r.Standing.Store || o.standing.Epoch != r.Standing.Epoch {
		t.Content = 0 // it is a revision of another history
	}
	if r.exclusive() {
		r.saw(t.Filesystem)
		r.UUID = cmp.Or(r.UUID, o.sighting.UUID)
	}
}

// applyProbe returns the record after a probe of a target, which is ignored if
// the target has been published or undone since.
func applyProbe(r *record, probed target, sighting Sighting, now time.Time) *record {
	t := r.target(probed.ID)
	if t == nil || t.Phase != confirmed || t.confirmation != probed.confirmation ||
		t.health == sighting.Health && t.detail == sighting.Detail {
		return r
	}
	next := r.clone()
	t = next.target(probed.ID)
	t.sighted(sighting, now)
	if sighting.Health == Unmounted {
		// As after a restart: publishing again is enough, and unmounts nothing.
		t.Phase, t.health, t.bare, t.serving = uncertain, Healthy, true, false
		if next.Stage == confirmed {
			next.Stage = uncertain
		}
	} else if sighting.Health == Wrong && t.unverified {
		t.Phase, t.health = uncertain, Healthy // the next publish will judge it
	}
	return next
}

func (t *target) sighted(sighting Sighting, now time.Time) {
	t.health, t.detail = sighting.Health, sighting.Detail
	if t.faulty() && t.Filesystem != (Filesystem{}) {
		t.NeedsRestart = now
	}
}

func (t *target) faulty() bool { return t.health == Dead || t.health == Wrong || t.health == Unmounted }
