package apiserver

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// Path says where a workload's volume is, if the kernel shows it there now.
func (s *Service) Path(ctx context.Context, workload api.Ref, volume string) (api.WorkloadVolumeStatus, error) {
	workload.Kind = api.KindWorkload
	workload, err := checkRef(workload)
	if err != nil {
		return api.WorkloadVolumeStatus{}, err
	}
	if _, err := s.reader(ctx).localVolume(workload, volume); err != nil {
		return api.WorkloadVolumeStatus{}, err
	}
	if err := s.config.Local.Check(ctx, workload); err != nil {
		return api.WorkloadVolumeStatus{}, classify(ctx, err, api.CodeNotReady, "the mounts of "+workload.String()+" cannot be verified")
	}
	found, err := s.reader(ctx).localVolume(workload, volume)
	if err == nil && found.Step != api.StepReady {
		return api.WorkloadVolumeStatus{}, refuse(api.CodeNotReady, workload, "not ready: %s", describe(found))
	}
	return found, err
}

func (r reader) localVolume(ref api.Ref, name string) (none api.WorkloadVolumeStatus, err error) {
	found, err := load[api.Workload](r, model.Key(ref))
	workload, mounted := r.unexplained(ref)
	if err != nil && !mounted {
		return none, err
	}
	switch {
	case found.object.Spec.Node == r.config.Node:
		workload = r.workload(found)
	case mounted:
	case found.exists():
		return none, refuse(api.CodeNotReady, ref, "is on node %s; ask there", found.object.Spec.Node)
	default:
		return none, notFound(ref)
	}
	var names []string
	for _, volume := range workload.Status.Volumes {
		switch {
		case volume.Name != name:
			names = append(names, volume.Name)
		case workload.Status.State == api.StateDeleting:
			return none, refuse(api.CodeNotReady, ref, "is being deleted")
		default:
			return volume, nil
		}
	}
	return none, refuse(api.CodeNotFound, ref, "has no volume %q; it has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

// nodeNote leaves out a note on an earlier workload of the same name.
func (r reader) nodeNote(workload api.Workload) (model.Note, bool) {
	note, ok := r.note(model.AssignmentKey(workload.Spec.Node, workload.Ref(api.KindWorkload)))
	if !ok || note.UID != workload.UID {
		return model.Note{}, false
	}
	return note, true
}

// workload joins what the node and the controller say.
func (r reader) workload(found stored[api.Workload]) api.Workload {
	workload := found.object
	deleting := !workload.Deleted.IsZero()
	node, seen := r.nodeNote(workload)
	controller, _ := r.note(found.Key)
	if controller.Revision < found.Revision {
		controller.Volumes, controller.Reason = nil, ""
	}
	// Until the node has heard of an edit, what it says of the edited volumes is out of date.
	heard := node.Edition >= workload.Edition
	ready, settled := seen && heard && !deleting, api.StepReady
	if deleting {
		settled = api.StepReleased
	}
	var pending, remark string
	for _, wanted := range workload.Spec.Volumes {
		if wanted.CSI != nil {
			scrub.MaskSettings(wanted.CSI.Attributes)
		}
		volume, atNode := findVolume(node.Volumes, wanted.Name)
		if workload.Edits[wanted.Name].Changed > node.Edition {
			volume, atNode = model.VolumeNote{}, false
		}
		planned, atController := findVolume(controller.Volumes, wanted.Name)
		switch {
		case atController && (!atNode || deleting && volume.Step == api.StepReleased):
			volume = planned
		case !atNode:
			volume.Name, volume.Step = wanted.Name, firstStep(wanted, deleting)
		}
		if deleting && !slices.Contains(downSteps, volume.Step) { // the node has yet to hear of it
			volume.Step, volume.Reason, volume.Refused, volume.Path, volume.SubPaths = api.StepUnpublish, "", false, "", nil
		}
		// Only the claim's own note is known to be about the claim as it is now.
		if volume.Step == api.StepProvision && wanted.Claim != "" {
			claim := api.Ref{Kind: api.KindClaim, Namespace: workload.Namespace, Name: wanted.Claim}
			if reason := r.refusalOf(claim); reason != "" {
				volume.Reason, volume.Refused = claim.String()+": "+reason, true
			}
		}
		if volume.ID != "" && (volume.Step == api.StepAttach || volume.Step == api.StepDetach) {
			attachment, _ := r.note(model.AttachmentKey(workload.Spec.Node, volume.ID))
			volume.Reason = cmp.Or(attachment.Reason, volume.Reason)
		}
		switch {
		case volume.Step != settled:
			ready, pending = false, cmp.Or(pending, describe(volume.WorkloadVolumeStatus))
		case volume.Reason != "":
			remark = cmp.Or(remark, "volume "+volume.Name+": "+volume.Reason)
		}
		workload.Status.Volumes = append(workload.Status.Volumes, volume.WorkloadVolumeStatus)
	}
	for _, volume := range leaving(workload.Spec, node) {
		ready, pending = false, cmp.Or(pending, describe(volume))
		workload.Status.Volumes = append(workload.Status.Volumes, volume)
	}
	switch {
	case ready:
		workload.Status.State, workload.Status.Reason = api.StateReady, cmp.Or(remark, node.Reason)
	case deleting:
		workload.Status.State, workload.Status.Reason = api.StateDeleting, cmp.Or(node.Reason, controller.Reason, pending)
	case !seen && controller.Reason == "" && r.silent(workload.Spec.Node):
		workload.Status.State, workload.Status.Reason = api.StateUnknown, "node "+workload.Spec.Node+" is silent; what it has mounted stays so"
		for i := range workload.Status.Volumes {
			workload.Status.Volumes[i].Step = api.StepUnknown
		}
	default:
		workload.Status.State = api.StateWaiting
		workload.Status.Reason = cmp.Or(node.Reason, controller.Reason, pending, "node "+workload.Spec.Node+" has not yet taken it up")
	}
	workload.Status.Events = slices.Concat(controller.Events, node.Events)
	slices.SortStableFunc(workload.Status.Events, func(a, b api.Event) int { return a.Time.Compare(b.Time) })
	return workload
}

// leaving returns the volumes that an edit took out of a workload, and that its node still has.
func leaving(spec api.WorkloadSpec, node model.Note) []api.WorkloadVolumeStatus {
	var volumes []api.WorkloadVolumeStatus
	for _, volume := range node.Volumes {
		switch _, declared := volumeNamed(spec, volume.Name); {
		case declared || node.State == api.StateUnknown:
		case slices.Contains(downSteps, volume.Step):
			volumes = append(volumes, volume.WorkloadVolumeStatus)
		default:
			volumes = append(volumes, api.WorkloadVolumeStatus{Name: volume.Name, Step: api.StepUnpublish})
		}
	}
	return volumes
}

var downSteps = []api.Step{api.StepUnpublish, api.StepUnstage, api.StepRelease, api.StepDetach, api.StepReleased, api.StepUnknown}

// firstStep is the step of a volume that nobody has spoken of yet.
func firstStep(volume api.WorkloadVolume, deleting bool) api.Step {
	switch {
	case deleting:
		return api.StepRelease
	case volume.Claim != "":
		return api.StepProvision
	default:
		return api.StepPublish
	}
}

func findVolume(volumes []model.VolumeNote, name string) (model.VolumeNote, bool) {
	if i := slices.IndexFunc(volumes, func(v model.VolumeNote) bool { return v.Name == name }); i >= 0 {
		return volumes[i], true
	}
	return model.VolumeNote{}, false
}

func describe(volume api.WorkloadVolumeStatus) string {
	text := "volume " + volume.Name + ": " + string(volume.Step)
	if volume.Reason != "" {
		text += ": " + volume.Reason
	}
	return text
}

// unexplained returns the workload of this name that this node has mounts for
// and no assignment.
func (r reader) unexplained(ref api.Ref) (api.Workload, bool) {
	if ref.Kind != api.KindWorkload {
		return api.Workload{}, false
	}
	key := model.AssignmentKey(r.config.Node, ref)
	note, _ := r.note(key)
	return fromNote(model.Parse(key), note), note.State == api.StateUnknown
}

func fromNote(at model.Address, note model.Note) api.Workload {
	workload := api.Workload{
		Meta:   api.Meta{Namespace: at.Namespace, Name: at.Name, UID: note.UID},
		Spec:   api.WorkloadSpec{Node: at.Node},
		Status: api.WorkloadStatus{Status: note.Status},
	}
	for _, volume := range note.Volumes {
		workload.Status.Volumes = append(workload.Status.Volumes, volume.WorkloadVolumeStatus)
	}
	return workload
}

func (r reader) workloads(q Query) ([]api.Workload, error) {
	workloads, err := collect(r, api.KindWorkload, q, func(found stored[api.Workload]) (api.Workload, error) {
		return r.workload(found), nil
	})
	if err != nil {
		// Without the store, this node still knows what it has mounted.
		workloads = unexplainedIn(r.config.Notes.List(model.NodePrefix(r.config.Node)), q, nil)
		if len(workloads) > 0 {
			err = nil
		}
		return workloads, err
	}
	explained := map[string]bool{}
	for _, workload := range workloads {
		explained[model.AssignmentKey(workload.Spec.Node, workload.Ref(api.KindWorkload))] = true
	}
	var notes map[string]model.Note
	if q.Name != "" && len(workloads) > 0 {
		key := model.AssignmentKey(r.config.Node, workloads[0].Ref(api.KindWorkload))
		note, _ := r.note(key)
		notes = map[string]model.Note{key: note}
	} else {
		r.follow(model.NodesPrefix)
		notes = r.config.Notes.List(model.NodesPrefix)
	}
	workloads = append(workloads, unexplainedIn(notes, q, explained)...)
	// Mounts of one name may be on several nodes, and a watch needs a fixed order.
	slices.SortFunc(workloads, func(a, b api.Workload) int { return cmp.Compare(a.Spec.Node, b.Spec.Node) })
	return workloads, nil
}

func unexplainedIn(notes map[string]model.Note, q Query, explained map[string]bool) []api.Workload {
	var workloads []api.Workload
	for key, note := range notes {
		if note.State != api.StateUnknown || explained[key] {
			continue
		}
		if at := model.Parse(key); at.Kind == model.KindAssignment && q.matches(at.Ref) {
			workloads = append(workloads, fromNote(at, note))
		}
	}
	return workloads
}
