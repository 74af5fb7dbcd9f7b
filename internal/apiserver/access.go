package apiserver

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/model"
)

func sameModes(a, b []api.AccessMode) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(a))), slices.Compact(slices.Sorted(slices.Values(b))))
}

// changeAccess gives an idle claim other access modes, if its volume can have them.
func (a *application) changeAccess(claim *model.Claim, modes []api.AccessMode) error {
	if sameModes(claim.Spec.AccessModes, modes) {
		return nil
	}
	ref := claim.Ref(api.KindClaim)
	refuseModes := func(format string, args ...any) error {
		refusal := refuse(api.CodeConflict, ref, format, args...)
		refusal.Field = "spec.accessModes"
		return refusal
	}
	volume, err := a.volumeAsApplied(*claim)
	if err != nil {
		return err
	}
	claim.Spec.AccessModes = modes
	if !volume.exists() {
		return nil
	}
	a.relyOn(volume.Entry)
	use, err := a.useOf(volume.object)
	next := volume.object
	next.Spec.AccessModes = modesFor(next, modes)
	switch {
	case err != nil:
		return err
	case next.Provision != nil:
		return refuseModes("cannot change while its volume is being made; wait for that, or delete the claim")
	case use != "":
		return refuseModes("cannot change now, because %s", use)
	case !plan.Offers(next.Spec.AccessModes, modes):
		return refuseModes("its volume %s has the access modes %v, not %v; if the storage allows those, add them to the volume first (`belay get volume %[1]s -o manifest`)",
			next.Name, volume.object.Spec.AccessModes, modes)
	case sameModes(next.Spec.AccessModes, volume.object.Spec.AccessModes):
		return nil
	}
	a.write(volume.Entry, encode(next))
	_, err = a.updateRecord(next)
	return err
}

// volumeAsApplied is the claim's volume, with what this apply has changed in it.
func (a *application) volumeAsApplied(claim model.Claim) (stored[model.Volume], error) {
	volume, err := a.volumeOf(claim)
	if err != nil || a.Put[volume.Key] == nil {
		return volume, err
	}
	entry := volume.Entry
	entry.Value = a.Put[volume.Key]
	return decode[model.Volume](entry)
}

// modesFor returns the access modes of a volume whose claim asks for those. belay's own
// volumes can have any. Of one that a driver made, belay knows only that what can be
// written at all can be written from one node.
func modesFor(volume model.Volume, asked []api.AccessMode) []api.AccessMode {
	has := volume.Spec.AccessModes
	switch {
	case volume.InPool():
		return asked
	case !model.Provisioned(volume.Name) || plan.Offers(has, asked):
		return has
	case slices.Contains(has, api.ReadWriteOncePod):
		return []api.AccessMode{api.ReadWriteOnce}
	case slices.Contains(has, api.ReadWriteMany):
		return append(slices.Clone(has), api.ReadWriteOnce)
	default:
		return has
	}
}

// useOf says what keeps a volume from being idle, and what to do about it.
func (t *txn) useOf(volume model.Volume) (string, error) {
	if volume.Claim.Name != "" && !volume.Retained {
		workloads, err := loadAll[api.Workload](t.reader, model.Prefix(api.KindWorkload, volume.Claim.Namespace))
		if err != nil {
			return "", err
		}
		for _, workload := range workloads {
			if slices.ContainsFunc(workload.object.Spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == volume.Claim.Name }) {
				return refOf(workload.Key).String() + " uses it; delete that workload, or take the volume out of it", nil
			}
		}
	}
	entries, err := t.list(model.NodesPrefix)
	if err != nil {
		return "", err
	}
	id := plan.SourceOf(&volume).ID()
	for _, entry := range entries {
		switch at := model.Parse(entry.Key); {
		case at.Kind == api.KindAttachment && at.Name == id:
			return "it is still attached to node " + at.Node + "; `belay get attachments` says why", nil
		case at.Kind == model.KindAssignment:
			assignment, err := decode[model.Assignment](entry)
			if err != nil {
				return "", err
			}
			if a := assignment.object; slices.ContainsFunc(a.Uses, func(use model.Use) bool { return use.Source.ID() == id }) {
				return a.Workload.String() + " has not yet released it; `belay get workloads` says why", nil
			}
		}
	}
	return "", nil
}

// checkModesSuitClaim refuses to take from a volume an access mode that its claim asks for.
func (a *application) checkModesSuitClaim(volume model.Volume) error {
	if volume.Claim.Name == "" || volume.Retained {
		return nil
	}
	claim, err := load[model.Claim](a.reader, model.Key(volume.Claim))
	if err != nil {
		return err
	}
	a.relyOn(claim.Entry)
	if modes := claim.object.Spec.AccessModes; !plan.Offers(volume.Spec.AccessModes, modes) {
		refusal := refuse(api.CodeConflict, volume.Ref(api.KindVolume), "its %s asks for %v; keep those, or change the claim first", volume.Claim, modes)
		refusal.Field = "spec.accessModes"
		return refusal
	}
	return nil
}
