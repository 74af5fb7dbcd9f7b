package apiserver

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// Between two reports there is leastGap, and reportGap for each pending item.
// Without that a wait for n objects would send n reports of n items. The last
// report is never held back.
const (
	leastGap  = 25 * time.Millisecond
	reportGap = 100 * time.Microsecond
)

// awaited is one object of a wait.
type awaited struct {
	interest
	ref api.Ref
	// uid is that of the object when the wait began, and empty if there was none.
	uid     string
	begun   bool
	pending []api.Pending
	// current is cleared when something that pending rests on changes.
	current bool
}

// WaitReady returns once the workloads are ready, the claims are bound or lack
// only a workload, and the secrets and config maps show in their volumes. It
// calls report, which may be nil, at once and after each change.
func (s *Service) WaitReady(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, reader.untilReady)
}

// WaitGone returns once the objects no longer exist. It reports as WaitReady does.
func (s *Service) WaitGone(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, reader.untilGone)
}

// until says what an object still waits for. It is told whether the object that
// the wait began with has gone.
type until func(r reader, ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error)

func (s *Service) wait(ctx context.Context, refs []api.Ref, report func(api.Progress) error, lacks until) error {
	refs, err := checkRefs(refs)
	if err != nil {
		return err
	}
	defer s.config.Attend(ctx)()
	w := newWaiter()
	all := make([]awaited, len(refs))
	for i, ref := range refs {
		all[i] = awaited{interest: interest{waiter: w, index: i}, ref: ref}
		defer s.hub.forget(&all[i].interest)
	}
	var (
		gap               <-chan time.Time
		pending, reported []api.Pending
		first             int // the search for what is pending goes on from here
		unreported        bool
	)
	for {
		// Until a report is due, one object that is pending is all there is to know.
		pending = pending[:0]
		for n, from := 0, first; n < len(all) && (gap == nil || len(pending) == 0); n++ {
			first = (from + n) % len(all)
			if gap == nil {
				first = n
			}
			if err := s.assess(ctx, &all[first], lacks); err != nil {
				return err
			}
			pending = append(pending, all[first].pending...)
		}
		if gap == nil || len(pending) == 0 {
			if report != nil && (reported == nil || !slices.Equal(pending, reported)) {
				reported = append([]api.Pending{}, pending...)
				if err := report(api.Progress{Pending: reported}); err != nil {
					return err
				}
			}
			if err := refusalAmong(pending); err != nil || len(pending) == 0 {
				return err
			}
			unreported, gap = false, time.After(leastGap+time.Duration(len(pending))*reportGap)
		}
		for woken := false; !woken; {
			select {
			case <-w.wake:
				woken, unreported = true, true
			case <-gap:
				woken, gap = unreported, nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		for in := range s.hub.takeStale(w) {
			all[in.index].current = false
		}
	}
}

// refusalAmong ends a wait for something that waiting cannot cure.
func refusalAmong(pending []api.Pending) error {
	i := slices.IndexFunc(pending, func(item api.Pending) bool { return item.Refused })
	switch {
	case i < 0:
		return nil
	case pending[i].Volume != "":
		return refuse(api.CodeConflict, pending[i].Ref, "volume %s: %s", pending[i].Volume, pending[i].Reason)
	default:
		return refuse(api.CodeConflict, pending[i].Ref, "%s", pending[i].Reason)
	}
}

func (s *Service) assess(ctx context.Context, a *awaited, lacks until) error {
	if a.current {
		return nil
	}
	a.current = true
	r := s.following(ctx, &a.interest)
	found, err := load[api.Meta](r, keyOf(a.ref))
	if err != nil {
		return err
	}
	if !a.begun {
		a.begun, a.uid = true, found.object.UID
	}
	a.pending, err = lacks(r, a.ref, found, !found.exists() || found.object.UID != a.uid)
	return err
}

func (r reader) untilReady(ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error) {
	if pending, err := r.pendingGuard(ref, found.Entry); pending != nil || err != nil {
		return pending, err
	}
	switch {
	case !ref.Kind.Namespaced():
		return nil, nil // classes, drivers and volumes have nothing to set up
	case gone:
		return nil, refuse(api.CodeNotFound, ref, "does not exist, or was deleted while it was awaited")
	case !found.object.Deleted.IsZero():
		return nil, refuse(api.CodeConflict, ref, "is being deleted, so it will not become ready")
	case ref.Kind == api.KindWorkload:
		return r.pendingWorkload(found.Entry, api.StepReady)
	case ref.Kind == api.KindClaim:
		return unlessEmptied(r.pendingClaim(ref, found.Entry))
	default:
		return r.pendingContent(ref, found.Entry)
	}
}

func (r reader) untilGone(ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error) {
	switch {
	case gone:
		if workload, mounted := r.unexplained(ref); mounted {
			return pendingVolumes(workload, api.StepReleased), nil
		}
		return nil, nil
	case ref.Kind == api.KindWorkload:
		return r.pendingWorkload(found.Entry, api.StepReleased)
	}
	if err := checkNotSpared(ref, found); err != nil {
		return nil, err
	}
	now := r.status(found.Entry, found.object, "")
	if now.Reason == "" && len(now.UsedBy) > 0 {
		now.Reason = "it is still used by " + model.Enumerate(now.UsedBy)
	}
	return []api.Pending{{Ref: ref, Reason: now.Reason, Refused: now.Refused && !found.object.Deleted.IsZero()}}, nil
}

func (r reader) pendingWorkload(entry store.Entry, goal api.Step) ([]api.Pending, error) {
	found, err := decode[api.Workload](entry)
	if err != nil {
		return nil, err
	}
	workload := r.workload(found)
	if goal == api.StepReady && workload.Status.State == api.StateReady {
		return nil, nil
	}
	return pendingVolumes(workload, goal), nil
}

// pendingVolumes gives the volumes short of the goal, or else the workload itself.
func pendingVolumes(workload api.Workload, goal api.Step) []api.Pending {
	ref := workload.Ref(api.KindWorkload)
	var pending []api.Pending
	// A reason that is no volume's holds up those that give none of their own.
	general := workload.Status.Reason
	if slices.ContainsFunc(workload.Status.Volumes, func(v api.WorkloadVolumeStatus) bool { return describe(v) == general }) {
		general = ""
	}
	for _, volume := range workload.Status.Volumes {
		if volume.Step != goal {
			pending = append(pending, api.Pending{Ref: ref, Volume: volume.Name, Step: volume.Step, Reason: cmp.Or(volume.Reason, general), Refused: volume.Refused})
		}
	}
	if pending == nil {
		return []api.Pending{{Ref: ref, Reason: workload.Status.Reason}}
	}
	return pending
}

func (r reader) pendingClaim(ref api.Ref, entry store.Entry) ([]api.Pending, error) {
	found, err := decode[model.Claim](entry)
	if err != nil {
		return nil, err
	}
	claim, err := r.claim(found)
	now := claim.Status
	// A resize, and the nodes' part in any growth, are for WaitGrown.
	// But the request that made a claim could not tell that it would grow a retained volume.
	refusedAtFirst := found.object.Refused != nil && found.object.Refused.Declared && found.object.Met == nil
	if err == nil && now.Growth != nil && (found.object.Spec.Size > now.Size || refusedAtFirst) {
		return pendingGrowth(claim)
	}
	if err != nil || now.State == api.StateBound || (now.State == api.StateWaiting && now.Reason == model.NoConsumer) {
		return nil, err
	}
	return []api.Pending{{Ref: ref, Step: api.StepProvision, Reason: now.Reason, Refused: now.Refused}}, nil
}

// pendingContent gives the ready volumes that still show an older revision of
// a secret or config map.
func (r reader) pendingContent(ref api.Ref, entry store.Entry) ([]api.Pending, error) {
	note, _ := r.note(entry.Key)
	if note.Revision < entry.Revision {
		return []api.Pending{{Ref: ref}}, nil
	}
	var pending []api.Pending
	for _, user := range note.UsedBy {
		if user.Kind != api.KindWorkload {
			continue
		}
		workload, err := load[api.Workload](r, model.Key(user))
		if err != nil {
			return nil, err
		}
		if !workload.exists() || !workload.object.Deleted.IsZero() {
			continue
		}
		node, _ := r.nodeNote(workload.object)
		for _, wanted := range workload.object.Spec.Volumes {
			volume, _ := findVolume(node.Volumes, wanted.Name)
			source, _ := sourceOf(user.Namespace, wanted)
			if source == ref && wanted.CSI == nil && volume.Step == api.StepReady && volume.Content < entry.Revision {
				reason := cmp.Or(volume.Reason, "it still shows the old "+ref.String())
				pending = append(pending, api.Pending{Ref: user, Volume: wanted.Name, Step: api.StepPublish, Reason: reason})
			}
		}
	}
	return pending, nil
}
