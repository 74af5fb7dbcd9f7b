package controller

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// planWorkload gives a workload to its node, and takes it back from any other.
func (v *view) planWorkload(key string) decision {
	var (
		d       decision
		about   model.Note
		current *model.Assignment
	)
	w := v.workloads[key]
	deleting := !w.Deleted.IsZero()
	assignments := among(v, v.assignments, key)
	for _, a := range assignments {
		at, node := model.AssignmentKey(a.Node, a.Workload), v.nodeNamed(a.Node)
		if a.Node == w.Spec.Node {
			current = a
		}
		void := v.void(a.Node, a.Term)
		switch {
		case !void && slices.ContainsFunc(a.Uses, func(use model.Use) bool { return use.Keep && !keeps(w, a, use) }):
			d.write("discard "+a.Node, writes{at: model.Encode(released(w, a))})
		case !void && a.Parked():
		case a.Released || void:
			volumes, done := v.detaching(&d, a)
			parked := *a
			parked.Uses = slices.DeleteFunc(slices.Clone(a.Uses), func(use model.Use) bool { return !use.Keep })
			switch {
			case !done && deleting:
				about.Volumes = append(about.Volumes, volumes...)
			case !done:
			case deleting && len(assignments) == 1:
				d.write("remove", writes{at: nil, key: nil})
			case !void && parked.Parked():
				d.write("park "+a.Node, writes{at: model.Encode(parked)})
			default:
				d.write("unassign "+a.Node, writes{at: nil})
			}
		case !a.Release && (deleting || a.Node != w.Spec.Node || a.UID != w.UID || node != nil && node.Drained):
			d.write("release "+a.Node, writes{at: model.Encode(released(w, a))})
		case a.Release && deleting && (a.Node != w.Spec.Node || v.silent(a.Node)):
			about.Reason = fmt.Sprintf("node %s has not yet released its volumes", a.Node) + v.silence(a.Node)
		}
	}

	switch node := v.nodeNamed(w.Spec.Node); {
	case deleting && len(assignments) == 0:
		d.write("remove", writes{key: nil})
	case deleting:
	case node == nil || !node.Deleted.IsZero():
		about.Reason = fmt.Sprintf("there is no node %s; belay get nodes lists those that there are", w.Spec.Node)
	case node.Fence != nil:
		about.Reason = fmt.Sprintf("node %s is fenced; give the workload another nodeName, or run belay node resume %[1]s", node.Name)
	case node.Drained:
		about.Reason = fmt.Sprintf("node %s is drained; give the workload another nodeName, or run belay node resume %[1]s", node.Name)
	case current != nil && (v.void(current.Node, current.Term) || !resumable(w, current)):
		about.Reason = fmt.Sprintf("its earlier volumes on node %s are being released", node.Name)
	default:
		about.Volumes = v.assign(&d, w, node, current)
	}
	about.Reason = cmp.Or(v.failed(key, d.steps...), about.Reason)
	d.notes = append(d.notes, note{key, about})
	return d
}

// keeps reports whether a use is an emptyDir that its workload still declares on that node.
func keeps(w *api.Workload, a *model.Assignment, use model.Use) bool {
	declared := func(volume api.WorkloadVolume) bool { return volume.Name == use.Name && volume.EmptyDir != nil }
	return w.Deleted.IsZero() && w.Spec.Node == a.Node && use.Source.Driver == builtin.EmptyDir && slices.ContainsFunc(w.Spec.Volumes, declared)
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
func (v *view) detaching(d *decision, a *model.Assignment) (volumes []model.VolumeNote, done bool) {
	done = true
	for _, use := range a.Uses {
		volume := model.VolumeNote{ID: use.Source.ID()}
		volume.Name, volume.Step = use.Name, api.StepReleased
		attachment := v.attachments[model.AttachmentKey(a.Node, volume.ID)]
		if attachment != nil && (v.void(a.Node, attachment.Term) || !attachment.Held && !v.wantedOn(a.Node, volume.ID)) {
			volume.Step, done = api.StepDetach, false
			d.await = append(d.await, volumeTopic(volume.ID))
		}
		volumes = append(volumes, volume)
	}
	return volumes, done
}

// assign adds to the assignment each volume that can be resolved, and says what
// the others wait for.
func (v *view) assign(d *decision, w *api.Workload, node *model.Node, current *model.Assignment) []model.VolumeNote {
	ref := w.Ref(api.KindWorkload)
	next := model.Assignment{Node: node.Name, Workload: ref, UID: w.UID, Term: node.Term, Owner: w.Spec.Owner}
	s := step{name: "assign", put: writes{}, read: []string{model.Key(ref), model.NodeKey(node.Name)}}
	var waiting []model.VolumeNote
	for _, volume := range w.Spec.Volumes {
		i := indexOfUse(current, volume.Name)
		if i >= 0 && current.UID == w.UID {
			next.Uses = append(next.Uses, v.refreshed(current.Uses[i]))
			continue
		}
		use, at, reason := resolver{view: v, decision: d, step: &s, workload: w, node: node}.resolve(volume)
		if at != "" {
			waiting = append(waiting, model.VolumeNote{WorkloadVolumeStatus: api.WorkloadVolumeStatus{Name: volume.Name, Step: at, Reason: reason}})
		}
		switch {
		case i >= 0 && at != "":
			return waiting // the kept data stays parked, and so stays recorded
		case i >= 0:
			use.KeptFrom = current.UID
		case at != "":
			continue
		}
		next.Uses = append(next.Uses, v.refreshed(use))
	}
	if current == nil || current.Release || !reflect.DeepEqual(current.Uses, next.Uses) {
		s.put[model.AssignmentKey(node.Name, ref)] = model.Encode(next)
		d.do(s)
	}
	return waiting
}

func indexOfUse(a *model.Assignment, name string) int {
	if a == nil {
		return -1
	}
	return slices.IndexFunc(a.Uses, func(use model.Use) bool { return use.Name == name })
}

// refreshed tells the node of changes to the secrets that a use reads.
func (v *view) refreshed(use model.Use) model.Use {
	use.Credentials, use.Keep = 0, false
	for _, key := range secretKeys(use.Source.Secrets.Stage, use.Source.Secrets.Publish) {
		use.Credentials = max(use.Credentials, v.mirror.Revision(key))
	}
	if use.Files != nil {
		files := *use.Files
		files.Revision = v.mirror.Revision(model.Key(files.From))
		use.Files = &files
	}
	return use
}

// planDependency removes a deleted secret, config map, class or driver's
// settings once nothing links to it.
func (v *view) planDependency(key string, deleted time.Time) decision {
	var d decision
	var users []api.Ref
	keys := v.users(key)
	if !deleted.IsZero() {
		keys, d.await = append(keys, v.users(credentialTopic(key))...), []string{credentialTopic(key)}
	}
	for _, user := range keys {
		ref := model.Parse(user).Ref
		switch ref.Kind {
		case model.KindAssignment:
			ref.Kind = api.KindWorkload
		case api.KindAttachment:
			ref.Name += "@" + v.attachments[user].Node
		}
		users = append(users, ref)
	}
	slices.SortFunc(users, model.CompareRefs)
	users = slices.Compact(users)
	switch {
	case deleted.IsZero():
		d.say(key, api.StateReady, "", users...)
	case len(users) > 0:
		d.say(key, api.StateDeleting, "it is still used by "+model.Enumerate(users), users...)
	default:
		d.write("remove", writes{key: nil})
		d.say(key, api.StateDeleting, v.failed(key, d.steps...))
	}
	return d
}
