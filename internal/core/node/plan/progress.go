package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Progress says how far one workload's use of a volume has come. Its note is for
// people to read, and no decision rests on it.
type Progress struct {
	model.VolumeNote
	Workload api.Ref
	UID      string
	// release and keep are the assignment's marks when the entry was made, and
	// released is the planner's answer to them.
	release, keep, released bool
	// edition is the use's.
	edition int64
}

func (v *volume) progress() []Progress {
	var all []Progress
	for i := range v.Uses {
		u := &v.Uses[i]
		t := v.record.Target(u.Target)
		own := v.record.serves(t, u)
		p := Progress{Workload: u.Workload, UID: u.UID, release: u.Release, keep: u.Keep, edition: u.Edition, released: v.released(u)}
		switch {
		case p.released:
			p.VolumeNote = v.note(u.Name, nil, wait{step: api.StepReleased})
		case own && u.Release && u.Keep && !t.Final:
			p.VolumeNote = v.note(u.Name, nil, v.unpublishWait(t))
		case own:
			p.VolumeNote = v.note(u.Name, t, v.targetWait(t))
		default:
			p.VolumeNote = v.note(u.Name, nil, v.useWait(u, t))
		}
		all = append(all, p)
	}
	if v.record == nil {
		return all
	}
	for i := range v.record.Targets {
		t := &v.record.Targets[i]
		if u := v.use(t.ID); t.UID != "" && (u == nil || u.UID != t.UID) {
			all = append(all, Progress{VolumeNote: v.note(t.Use.Name, t, v.targetWait(t)), Workload: t.Workload, UID: t.UID})
		}
	}
	return all
}

// note gives paths only for a target that is ready.
func (v *volume) note(name string, t *Target, w wait) model.VolumeNote {
	note := model.VolumeNote{ID: v.ID}
	note.Name, note.Step, note.Reason = name, w.step, w.reason
	if t == nil {
		return note
	}
	note.NeedsRestart, note.Size, note.Growth = t.NeedsRestart, v.record.Size, v.growth()
	if w.step != api.StepReady {
		return note
	}
	point := layout.Point{Volume: v.ID, Target: t.ID}
	note.Path, note.Content = point.Mount(v.Root), t.Content
	for _, subPath := range t.Use.SubPaths {
		if note.SubPaths == nil {
			note.SubPaths = map[string]string{}
		}
		note.SubPaths[subPath] = point.SubPath(v.Root, subPath)
	}
	return note
}

// useWait describes a use that has no target of its own and is not released.
// The target is the one in its place, if there is one.
func (v *volume) useWait(u *Use, t *Target) wait {
	r := v.record
	switch {
	case r != nil && !r.Identified() && (t != nil || !u.Release):
		return wait{api.StepStage, notConnected(u.Source.Driver)}
	case u.Release && r == nil && v.Held() && v.firstWanted() == nil:
		return wait{api.StepRelease, cmp.Or(v.sweepFailure(), v.failure(Step{Kind: Release}))}
	case u.Release && r.unstaging() && len(r.Targets) == 0:
		return v.unstageWait()
	case u.Release:
		return wait{api.StepRelease, v.failure(Step{Kind: Release})}
	case r.unstaging() || t != nil && t.Final:
		return wait{api.StepStage, explain("an earlier teardown of the volume must finish first", v.teardownWait(t).reason)}
	case r.conflict(u) != "":
		return wait{api.StepStage, r.conflict(u)}
	default:
		return cmp.Or(v.setUpWait(), wait{step: api.StepStage})
	}
}

func (v *volume) targetWait(t *Target) wait {
	r := v.record
	stageFailure, publishFailure := v.failure(Step{Kind: Stage}), v.failure(Step{Publish, t.ID})
	switch {
	case t.Final:
		return v.teardownWait(t)
	case v.known() && !v.wants(t):
		return wait{api.StepUnknown, "the store does not mention it, so it is left as it is"}
	case t.Phase == Confirmed && (t.Health == Hung || t.Health == Displaced):
		return wait{api.StepUnknown, t.Detail}
	case t.Phase == Confirmed && v.awaitsGrowth(t):
		return wait{api.StepPublish, "the volume is growing"}
	case t.Phase == Confirmed && !t.Faulty():
		return wait{api.StepReady, cmp.Or(t.Detail, publishFailure)}
	case !v.canSetUp():
		return v.setUpWait()
	case t.Phase == Undoing || r.unstaging():
		w := v.teardownWait(t)
		if w.reason == "" && publishFailure != "" {
			return wait{api.StepPublish, publishFailure}
		}
		return wait{w.step, explain("setting the volume up again", cmp.Or(w.reason, t.Detail))}
	case t.Use.Files != nil && v.use(t.ID) == nil:
		return wait{api.StepPublish, v.Reason}
	case r.Stage != Confirmed && stageFailure != "":
		return wait{api.StepStage, stageFailure}
	case r.Stage != Confirmed && r.Stages && publishFailure == "":
		return wait{step: api.StepStage}
	default:
		return wait{api.StepPublish, publishFailure}
	}
}

// setUpWait is the obstacle, with the reason why the hold could not be taken.
func (v *volume) setUpWait() wait {
	if v.lacksOnlyHold() {
		return wait{api.StepHold, v.failure(Step{Kind: Hold})}
	}
	return v.obstacle()
}

// teardownWait describes the teardown of a target or, if that is nil or already
// unpublished, of the rest of the volume.
func (v *volume) teardownWait(t *Target) wait {
	r := v.record
	switch {
	case t != nil && t.Phase == Undoing:
		return v.unpublishWait(t)
	case r.Has(isUndoing):
		return wait{api.StepUnstage, v.unpublishWait(r.find(isUndoing)).reason}
	case r.Has(isUp):
		return wait{api.StepUnstage, "the volume has another mount, which nothing explains; see belay get workloads"}
	case r.unstaging():
		return v.unstageWait()
	default:
		return wait{api.StepRelease, cmp.Or(v.Reason, v.failure(Step{Kind: Hold}))}
	}
}

func (v *volume) unpublishWait(t *Target) wait {
	return wait{api.StepUnpublish, v.teardownReason(Step{Unpublish, t.ID})}
}

func (v *volume) unstageWait() wait {
	return wait{api.StepUnstage, v.teardownReason(Step{Kind: Unstage})}
}

func (v *volume) teardownReason(step Step) string {
	switch {
	case v.stopped():
		return v.Reason
	case !v.canTearDown():
		return notConnected(v.record.Source.Driver) + v.forgetAdvice()
	default:
		return cmp.Or(v.failure(step), v.sweepFailure())
	}
}

// forgetAdvice names the way out of a release whose driver never returns.
func (v *volume) forgetAdvice() string {
	i := slices.IndexFunc(v.Uses, func(u Use) bool { return u.Release })
	if i < 0 {
		return ""
	}
	named := cmp.Or(v.Uses[i].Source.Claim, v.Uses[i].Workload)
	return " or, if it is gone for good, run " + model.VolumeCommand("forget", named.Name, named.Namespace)
}

// failure returns the step's last error, or the journal's if the step waits for that.
func (v *volume) failure(step Step) string {
	if failure := v.Failures[step.String()]; failure != "" || v.Journal == Saved {
		return failure
	}
	return v.JournalFailure
}

func (v *volume) sweepFailure() string {
	for _, orphan := range v.Orphans {
		if failure := v.failure(Step{Sweep, orphan.Target}); failure != "" {
			return failure
		}
	}
	return ""
}

func explain(what, why string) string {
	if why == "" {
		return what
	}
	return what + ": " + why
}

// problems lists what is wrong with the volume and shows in no workload's status.
func (v *volume) problems() []string {
	var problems []string
	add := func(target, why string) {
		path := layout.Point{Volume: v.ID, Target: target}.Mount(v.Root)
		problems = append(problems, fmt.Sprintf("%s: %s; it counts as in use until you run: belay volume release %s", path, why, path))
	}
	for _, orphan := range v.Orphans {
		if failure, failed := v.Failures[Step{Sweep, orphan.Target}.String()]; failed {
			add(orphan.Target, "no record explains it, and it cannot be removed: "+failure)
		}
	}
	r := v.record
	if r == nil || !v.known() {
		return problems
	}
	if len(r.Targets) == 0 && len(v.Uses) == 0 && r.Stage.Up() {
		add("", "no workload explains this staged volume")
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		// A workload with no assignment gets a status of its own, which shows the mount.
		unshown := t.UID == "" || v.Assignments[t.Workload] != nil
		if !t.Final && unshown && v.use(t.ID) == nil {
			add(t.ID, "no workload explains this mount")
		}
	}
	return problems
}
