package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/model"
)

// WaitGrown returns once each claim's volume has the size that the claim asks for,
// wherever it is mounted. It fails at once if a growth has failed or is deferred. It
// passes over other kinds, and reports as WaitReady does.
func (s *Service) WaitGrown(ctx context.Context, refs []api.Ref, report func(api.Progress) error) error {
	return s.wait(ctx, refs, report, reader.untilGrown)
}

func (r reader) untilGrown(ref api.Ref, found stored[api.Meta], gone bool) ([]api.Pending, error) {
	if ref.Kind != api.KindClaim {
		return nil, nil
	}
	if pending, err := r.untilReady(ref, found, gone); len(pending) > 0 || err != nil {
		return pending, err
	}
	entry, err := decode[model.Claim](found.Entry)
	if err != nil {
		return nil, err
	}
	claim, err := r.claim(entry)
	if err != nil {
		return nil, err
	}
	// The nodes' part is found through the users in the controller's note. A claim that has
	// none has no note on other nodes, so there is then none to wait for.
	if note, _ := r.note(found.Key); note.Revision < found.Revision {
		if used, err := r.isNamedByWorkload(ref); used || err != nil {
			return []api.Pending{{Ref: ref}}, err
		}
	}
	return pendingGrowth(claim)
}

func (r reader) isNamedByWorkload(claim api.Ref) (bool, error) {
	workloads, err := loadAll[api.Workload](r, model.Prefix(api.KindWorkload, claim.Namespace))
	return slices.ContainsFunc(workloads, func(w stored[api.Workload]) bool {
		return slices.ContainsFunc(w.object.Spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == claim.Name })
	}), err
}

func pendingGrowth(claim api.Claim) ([]api.Pending, error) {
	ref, growth := claim.Ref(api.KindClaim), claim.Status.Growth
	switch {
	case growth == nil:
		return nil, nil
	case growth.State == api.GrowthRunning:
		return []api.Pending{{Ref: ref, Reason: describeGrowth(growth)}}, nil
	default:
		return nil, refuse(api.CodeConflict, ref, "%s", describeGrowth(growth))
	}
}

func describeGrowth(growth *api.Growth) string {
	text := "growing to "
	switch growth.State {
	case api.GrowthRunning:
	case api.GrowthDeferred:
		text = "has not yet grown to "
	case api.GrowthFailed:
		text = "cannot grow to "
	}
	text += bytesize.Format(growth.Size)
	if growth.Reason == "" {
		return text
	}
	return text + ": " + growth.Reason
}

// addGrowth says in a claim's status how its request for more room stands.
func (r reader) addGrowth(status *api.ClaimStatus, found stored[model.Claim], volume *model.Volume) (err error) {
	claim := &found.object
	if claim.Exceeds(volume) {
		status.Growth = r.growthAtDriver(found)
	} else {
		status.Growth, err = r.growthOnNodes(claim, volume)
	}
	if status.Growth != nil && status.Reason == "" {
		status.Reason = describeGrowth(status.Growth)
	}
	// A resize that was refused and taken back is nothing that the claim waits for.
	if refused := claim.Refused; refused != nil && refused.Size > max(claim.Size(), volume.Spec.Size) {
		status.Growth = &api.Growth{State: api.GrowthFailed, Size: refused.Size, Reason: refused.Reason}
	}
	return err
}

func (r reader) growthAtDriver(found stored[model.Claim]) *api.Growth {
	claim := &found.object
	note, _ := r.note(found.Key)
	switch {
	case claim.IsRefused():
		return &api.Growth{State: api.GrowthFailed, Size: claim.Size(), Reason: claim.Refused.Reason}
	case !claim.Deleted.IsZero() || r.need(model.GrownVolumes, api.Ref{}) != nil:
		return nil
	// The note may be older or newer than the objects that were read. And a refusal counts
	// only once it is stored, since a resize is taken back in the same write.
	case note.Revision == found.Revision && note.Growth != nil && note.Growth.State != api.GrowthFailed:
		return note.Growth
	default:
		return &api.Growth{State: api.GrowthRunning, Size: claim.Size()}
	}
}

// growthOnNodes is how the nodes that have a volume stand with growing it. A node that
// gets it later grows it before its workload is ready.
func (r reader) growthOnNodes(claim *model.Claim, volume *model.Volume) (*api.Growth, error) {
	if volume.NodeSize() == 0 {
		return nil, nil
	}
	note, _ := r.note(model.Key(claim.Ref(api.KindClaim)))
	var found *api.Growth
	for _, user := range note.UsedBy {
		growth, err := r.growthFor(user, volume)
		if err != nil {
			return nil, err
		}
		if found == nil || growth != nil && growth.State != api.GrowthRunning {
			found = growth
		}
	}
	if found != nil && found.State == api.GrowthDeferred {
		found.Reason += fmt.Sprintf("; it grows when it is next mounted, so stop %s, and then start again", model.Enumerate(note.UsedBy))
	}
	if found != nil && found.State == api.GrowthFailed && volume.Growth.OnlyOnNode {
		found.Reason += "; to take that back, ask for less while the volume is still in use"
	}
	return found, nil
}

// growthFor is how one workload's node stands with growing a volume.
func (r reader) growthFor(user api.Ref, volume *model.Volume) (*api.Growth, error) {
	workload, err := load[api.Workload](r, model.Key(user))
	if err != nil || !workload.exists() {
		return nil, err
	}
	node := workload.object.Spec.Node
	assignment, err := load[model.Assignment](r, model.AssignmentKey(node, user))
	uses := assignment.object.Uses
	i := slices.IndexFunc(uses, func(use model.Use) bool { return volume.NodeSizeFor(use.Source) > 0 })
	if err != nil || i < 0 || assignment.object.Release {
		return nil, err
	}
	note, _ := r.nodeNote(workload.object)
	size := volume.NodeSize()
	switch mounted, _ := findVolume(note.Volumes, uses[i].Name); {
	case mounted.Size >= size:
		return nil, nil
	case mounted.Growth != nil && mounted.Growth.Size == size && mounted.Growth.Reason != "":
		return new(*mounted.Growth), nil
	default:
		return &api.Growth{State: api.GrowthRunning, Size: size, Reason: cmp.Or(mounted.Reason, "waiting for node "+node)}, nil
	}
}
