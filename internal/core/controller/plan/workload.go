package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// planWorkload gives a workload to its node, and takes it back from any other.
func (p *planner) planWorkload(w *api.Workload) {
	var (
		note    model.Note
		current *model.Assignment
	)
	assignments := p.assignments.linkedTo(p.key)
	for _, a := range assignments {
		if a.Node == w.Spec.Node {
			current = a
		}
		p.takeBack(w, a, len(assignments) == 1, &note)
	}
	deleted := !w.Deleted.IsZero()
	switch node := p.nodeNamed(w.Spec.Node); {
	case deleted && len(assignments) == 0:
		p.write("remove", Writes{p.key: nil})
	case deleted:
	case node == nil || !node.Deleted.IsZero():
		note.Reason = fmt.Sprintf("there is no node %s; belay get nodes lists those that there are", w.Spec.Node)
	case node.Fence != nil:
		note.Reason = fmt.Sprintf("node %s is fenced; give the workload another nodeName, or run belay node resume %[1]s", node.Name)
	case node.Drained:
		note.Reason = fmt.Sprintf("node %s is drained; give the workload another nodeName, or run belay node resume %[1]s", node.Name)
	case current != nil && (p.fencedSince(current.Node, current.Term) || !resumable(w, current)):
		note.Reason = fmt.Sprintf("its earlier volumes on node %s are being released", node.Name)
	default:
		note.Volumes = p.assign(w, node, current)
	}
	note.Reason = cmp.Or(p.firstError(p.Steps), note.Reason)
	p.Notes = append(p.Notes, Note{p.key, note})
}

// takeBack ends an assignment that the workload no longer wants, and leaves any other
// alone. The node is asked to release it, and once that and the detaches are done it
// is removed. If it has emptyDir data to keep, it is parked instead.
func (p *planner) takeBack(w *api.Workload, a *model.Assignment, last bool, note *model.Note) {
	at, node := model.AssignmentKey(a.Node, a.Workload), p.nodeNamed(a.Node)
	deleted, moved := !w.Deleted.IsZero(), a.Node != w.Spec.Node
	fenced := p.fencedSince(a.Node, a.Term)
	switch {
	case !fenced && slices.ContainsFunc(a.Uses, func(use model.Use) bool { return use.Keep && !keeps(w, a, use) }):
		p.write("discard "+a.Node, Writes{at: model.Encode(released(w, a))})
	case !fenced && a.Parked():
	case a.Released || fenced:
		volumes, detached := p.detaching(a)
		parked := *a
		parked.Uses = slices.DeleteFunc(slices.Clone(a.Uses), func(use model.Use) bool { return !use.Keep })
		switch {
		case !detached && deleted:
			note.Volumes = append(note.Volumes, volumes...)
		case !detached:
		case deleted && last:
			p.write("remove", Writes{at: nil, p.key: nil})
		case !fenced && parked.Parked():
			p.write("park "+a.Node, Writes{at: model.Encode(parked)})
		default:
			p.write("unassign "+a.Node, Writes{at: nil})
		}
	case !a.Release && (deleted || moved || a.UID != w.UID || node != nil && node.Drained):
		p.write("release "+a.Node, Writes{at: model.Encode(released(w, a))})
	case a.Release && deleted && (moved || p.silent(a.Node)):
		note.Reason = fmt.Sprintf("node %s has not yet released its volumes", a.Node) + p.silentHint(a.Node)
	}
}

// keeps reports whether a use is an emptyDir that its workload still declares on that node.
func keeps(w *api.Workload, a *model.Assignment, use model.Use) bool {
	declared := func(volume api.WorkloadVolume) bool { return volume.Name == use.Name && volume.EmptyDir != nil }
	return w.Deleted.IsZero() && w.Spec.Node == a.Node && use.Source.Driver == builtin.EmptyDir &&
		slices.ContainsFunc(w.Spec.Volumes, declared) && !use.Superseded(w)
}

// released returns an assignment marked for release, with the node's answer
// still to come. Data that the node may already be deleting is never kept again.
func released(w *api.Workload, a *model.Assignment) model.Assignment {
	next := *a
	next.Release, next.Released, next.Uses = true, false, slices.Clone(a.Uses)
	for i, use := range a.Uses {
		next.Uses[i].Keep = keeps(w, a, use) && (use.Keep || !a.Release)
	}
	return next
}

// resumable reports whether an assignment can be filled with the workload's volumes.
func resumable(w *api.Workload, a *model.Assignment) bool {
	if !a.Release {
		return a.UID == w.UID
	}
	return a.Parked() && !slices.ContainsFunc(a.Uses, func(use model.Use) bool { return !keeps(w, a, use) })
}

// detaching describes the volumes of a finished assignment, and reports whether
// each is detached, or stays for the sake of others.
func (p *planner) detaching(a *model.Assignment) (volumes []model.VolumeNote, done bool) {
	done = true
	for _, use := range a.Uses {
		volume := model.VolumeNote{ID: use.Source.ID()}
		volume.Name, volume.Step = use.Name, api.StepReleased
		attachment := p.attachments.get(model.AttachmentKey(a.Node, volume.ID))
		if attachment != nil && (p.fencedSince(a.Node, attachment.Term) || !attachment.Held && !p.wantedOn(a.Node, volume.ID)) {
			volume.Step, done = api.StepDetach, false
			p.await(volumeTopic(volume.ID))
		}
		volumes = append(volumes, volume)
	}
	return volumes, done
}
