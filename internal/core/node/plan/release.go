package plan

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// released reports whether a use that is to be released has nothing left on the
// node, in memory or on disk, that a restart could bring back.
func (v *volume) released(u *Use) bool {
	r := v.record
	t := r.Target(u.Target)
	switch {
	case !u.Release:
		return false
	case t != nil && t.UID == u.UID:
		// Only kept data may stay in the record.
		return u.Keep && !t.Final && t.Phase != Undoing && !t.unmountsWhenKept() && v.Journal == Saved
	case t != nil && !r.Identified():
		return false // the target may be this use's
	case r == nil:
		// The last workload to leave waits for the hold to be cleared.
		return v.Journal == Saved && (!v.Held() || v.firstWanted() != nil)
	case r.unstaging() && len(r.Targets) == 0:
		return false
	default:
		return v.Journal != Withdrawing && v.Journal != Replacing
	}
}

// Workload picks an assignment's progress, one entry for each use, from the
// entries that [Plan] last gave for its volumes. It returns false while one of
// those volumes has not been planned since the assignment changed.
func Workload(a *model.Assignment, all []Progress) ([]Progress, bool) {
	own := make([]Progress, 0, len(a.Uses))
	for _, u := range a.Uses {
		id := u.Source.ID()
		i := slices.IndexFunc(all, func(p Progress) bool {
			return p.ID == id && p.Name == u.Name && p.UID == a.UID && p.release == a.Releases(u) && p.keep == u.Keep && p.edition == u.Edition
		})
		if i < 0 {
			return nil, false
		}
		own = append(own, all[i])
	}
	return own, true
}

// Released reports whether the node may tell the controller that it has released
// a workload. It takes the same entries as [Workload].
func Released(a *model.Assignment, all []Progress) bool {
	if !a.Release {
		return false
	}
	own, planned := Workload(a, all)
	return planned && !slices.ContainsFunc(own, func(p Progress) bool { return !p.released })
}

// ReleaseNamed begins the teardown that `belay volume release` asks for. The name
// is a workload's, a volume's, a volume's handle, or a path in a staging or
// target directory. It returns the next record, or nil if there is nothing to
// tear down, and a use that it spared because the store still wants it.
func ReleaseNamed(desired Desired, record *Record, observed Observed, namespace, name string) (next *Record, wanted *Use) {
	r := &Record{Boot: observed.Boot}
	if record != nil {
		r = record.clone()
	}
	at, isPath := pointIn(name)
	inVolume := isPath && at.Volume == observed.ID
	whole := inVolume && at.Target == "" || r.Identified() && (name == r.Source.Name || name == r.Source.Handle)
	workload := api.Ref{Kind: api.KindWorkload, Namespace: namespace, Name: name}
	named := func(t *Target) bool { return whole || t.Workload == workload || inVolume && at.Target == t.ID }

	for _, orphan := range observed.Orphans {
		if orphan.Target == "" && whole {
			r.Stages, r.Stage = true, Uncertain
		} else if named(&Target{ID: orphan.Target}) {
			r.ensure(orphan.Target).Phase = Undoing
		}
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		if !named(t) {
			continue
		}
		if u := desired.use(t.ID); u != nil && !u.Release && (t.UID == "" || r.serves(t, u)) && !t.Final {
			wanted = u
			continue
		}
		t.giveUp()
		next = r
	}
	if whole && len(r.Targets) == 0 && r.Stage != Absent {
		r.Stage = Undoing
		next = r
	}
	return next, wanted
}

// Releasing says whether a teardown that [ReleaseNamed] began is still going on,
// and what it waits for.
func Releasing(desired Desired, record *Record, observed Observed) (reason string, busy bool) {
	v := &volume{desired, observed, record}
	switch {
	case record == nil:
		return v.failure(Step{Kind: Release}), v.Held() && v.firstWanted() == nil
	case record.TearingDown():
		return v.teardownWait(nil).reason, true
	default:
		return "", false
	}
}

// pointIn finds a staging or target directory in a path by its hashed name, so
// the root may be spelled in any way.
func pointIn(path string) (layout.Point, bool) {
	for more := true; more; _, path, more = strings.Cut(path, "/") {
		if point, ok := layout.ParsePoint(path); ok {
			return point, true
		}
	}
	return layout.Point{}, false
}
