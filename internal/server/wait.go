package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/state"
	"github.com/belay-storage/belay/internal/status"
	"github.com/belay-storage/belay/internal/store"
)

// reportGap, for each pending item, is the least time between two reports.
// Without it a wait for n objects would send n reports of n items. The last
// report is never held back.
const reportGap = 100 * time.Microsecond

// awaited is one object of a wait.
type awaited struct {
	interest
	ref api.Ref
	// uid is that of the object when the wait began, and empty if there was none.
	uid     string
	begun   bool
	pending []api.Pending
}

// WaitReady returns once the workloads are ready, the claims are bound or lack
// only a workload, and the secrets and config maps show in their volumes. It
// calls report, which may be nil, at once and after each change.
func (s *Service) WaitReady(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, view.untilReady)
}

// WaitGone returns once the objects no longer exist. It reports as WaitReady does.
func (s *Service) WaitGone(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, view.untilGone)
}

// until says what an object still waits for. It is told whether the object that
// the wait began with has gone.
type until func(v view, ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error)

func (s *Service) wait(ctx context.Context, refs []api.Ref, report func(api.Progress) error, lacks until) error {
	refs, err := checkRefs(refs)
	if err != nil {
		return err
	}
	defer s.config.Attend(ctx)()
	w := newWaiter()
	all := make([]awaited, len(refs))
	var stale []int
	for i, ref := range refs {
		all[i], stale = awaited{interest: interest{waiter: w, index: i}, ref: ref}, append(stale, i)
		defer s.hub.forget(&all[i].interest)
	}
	var gap <-chan time.Time
	for count, unreported := 0, true; ; {
		for _, i := range stale {
			before := all[i].pending
			if err := s.assess(ctx, &all[i], lacks); err != nil {
				return err
			}
			count += len(all[i].pending) - len(before)
			unreported = unreported || !slices.Equal(before, all[i].pending)
		}
		if report != nil && unreported && (gap == nil || count == 0) {
			progress := api.Progress{Pending: make([]api.Pending, 0, count)}
			for i := range all {
				progress.Pending = append(progress.Pending, all[i].pending...)
			}
			if err := report(progress); err != nil {
				return err
			}
			unreported, gap = false, time.After(time.Duration(count)*reportGap)
		}
		if count == 0 {
			return nil
		}
		select {
		case <-w.wake:
		case <-gap:
			gap = nil
		case <-ctx.Done():
			return ctx.Err()
		}
		stale = stale[:0]
		for in := range s.hub.takeStale(w) {
			stale = append(stale, in.index)
		}
	}
}

func (s *Service) assess(ctx context.Context, a *awaited, lacks until) error {
	v := s.following(ctx, &a.interest)
	found, err := load[api.Meta](v, keyOf(a.ref))
	if err != nil {
		return err
	}
	if !a.begun {
		a.begun, a.uid = true, found.object.UID
	}
	a.pending, err = lacks(v, a.ref, found, !found.exists() || found.object.UID != a.uid)
	return err
}

func (v view) untilReady(ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error) {
	switch {
	case !ref.Kind.Namespaced():
		return nil, nil // classes, drivers and volumes have nothing to set up
	case gone:
		return nil, refuse(api.CodeNotFound, ref, "does not exist, or was deleted while it was awaited")
	case !found.object.Deleted.IsZero():
		return nil, refuse(api.CodeConflict, ref, "is being deleted, so it will not become ready")
	case ref.Kind == api.KindWorkload:
		return v.pendingWorkload(found.Entry, api.StepReady)
	case ref.Kind == api.KindClaim:
		return v.pendingClaim(ref, found.Entry)
	default:
		return v.pendingContent(ref, found.Entry)
	}
}

func (v view) untilGone(ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error) {
	switch {
	case gone:
		if workload, mounted := v.unexplained(ref); mounted {
			return pendingVolumes(workload, api.StepReleased), nil
		}
		return nil, nil
	case ref.Kind == api.KindWorkload:
		return v.pendingWorkload(found.Entry, api.StepReleased)
	}
	now := v.status(found.Entry, found.object, "")
	if now.Reason == "" && len(now.UsedBy) > 0 {
		now.Reason = "it is still used by " + state.Enumerate(now.UsedBy)
	}
	return []api.Pending{{Ref: ref, Reason: now.Reason}}, nil
}

func (v view) pendingWorkload(entry store.Entry, goal api.Step) ([]api.Pending, error) {
	found, err := decode[api.Workload](entry)
	if err != nil {
		return nil, err
	}
	workload := v.workload(found)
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
			pending = append(pending, api.Pending{Ref: ref, Volume: volume.Name, Step: volume.Step, Reason: cmp.Or(volume.Reason, general)})
		}
	}
	if pending == nil {
		return []api.Pending{{Ref: ref, Reason: workload.Status.Reason}}
	}
	return pending
}

func (v view) pendingClaim(ref api.Ref, entry store.Entry) ([]api.Pending, error) {
	found, err := decode[state.Claim](entry)
	if err != nil {
		return nil, err
	}
	claim, err := v.claim(found)
	now := claim.Status
	if err != nil || now.State == api.StateBound || (now.State == api.StateWaiting && now.Reason == status.NoConsumer) {
		return nil, err
	}
	return []api.Pending{{Ref: ref, Step: api.StepProvision, Reason: now.Reason}}, nil
}

// pendingContent gives the ready volumes that still show an older revision of
// a secret or config map.
func (v view) pendingContent(ref api.Ref, entry store.Entry) ([]api.Pending, error) {
	note, _ := v.note(entry.Key)
	if note.Revision < entry.Revision {
		return []api.Pending{{Ref: ref}}, nil
	}
	var pending []api.Pending
	for _, user := range note.UsedBy {
		if user.Kind != api.KindWorkload {
			continue
		}
		workload, err := load[api.Workload](v, state.Key(user))
		if err != nil {
			return nil, err
		}
		if !workload.exists() || !workload.object.Deleted.IsZero() {
			continue
		}
		node, _ := v.nodeNote(workload.object)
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
