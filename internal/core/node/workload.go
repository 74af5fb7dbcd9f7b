package node

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

func (n *Node) markWorkload(workload api.Ref) {
	n.workloadWork.Mark(model.AssignmentKey(n.config.Name, workload))
}

// setProgress keeps a volume's progress, and marks the workloads for which it changed.
func (n *Node) setProgress(id string, v *volume, progress []plan.Progress) {
	old, next := byWorkload(v.progress), byWorkload(progress)
	for _, p := range slices.Concat(v.progress, progress) {
		if reflect.DeepEqual(old[p.Workload], next[p.Workload]) {
			continue
		}
		if n.volumesOf[p.Workload] == nil {
			n.volumesOf[p.Workload] = map[string]bool{}
		}
		if next[p.Workload] == nil {
			delete(n.volumesOf[p.Workload], id)
		} else {
			n.volumesOf[p.Workload][id] = true
		}
		n.markWorkload(p.Workload)
	}
	v.progress = progress
}

func byWorkload(progress []plan.Progress) map[api.Ref][]plan.Progress {
	grouped := map[api.Ref][]plan.Progress{}
	for _, p := range progress {
		grouped[p.Workload] = append(grouped[p.Workload], p)
	}
	return grouped
}

func (n *Node) progressOf(workload api.Ref) []plan.Progress {
	var progress []plan.Progress
	for _, id := range sortedKeys(n.volumesOf[workload]) {
		for _, p := range n.volumes[id].progress {
			if p.Workload == workload {
				progress = append(progress, p)
			}
		}
	}
	return progress
}

// planWorkload keeps the note on a workload, and tells the controller once the
// planner says that the workload, or a volume that it has dropped, is released.
func (n *Node) planWorkload(key string) []engine.Task {
	workload := model.Parse(key).Ref
	workload.Kind = api.KindWorkload
	progress := n.progressOf(workload)
	if len(progress) == 0 {
		delete(n.volumesOf, workload)
	}
	assignment := n.assignments[workload]
	if !n.storeCurrent() || assignment == nil || assignment.Term != n.self.Term {
		n.noteUnassigned(key, workload, progress)
		return nil
	}
	if own, planned := plan.Workload(assignment, progress); planned {
		note := model.Note{UID: assignment.UID, Edition: assignment.Edition, Revision: n.mirror.Revision(key), Volumes: volumeNotes(own)}
		n.config.Board.Set(key, note, n.config.Engine.Now())
	}
	if next := plan.Left(assignment, progress); next != nil {
		return []engine.Task{n.commit("left", n.mirror.Txn(map[string][]byte{key: model.Encode(next)}), nil)}
	}
	if assignment.Released || !plan.Released(assignment, progress) {
		return nil
	}
	next := *assignment
	next.Released = true
	return []engine.Task{n.commit("released", n.mirror.Txn(map[string][]byte{key: model.Encode(next)}), nil)}
}

// noteUnassigned describes a workload that only the journal knows of.
func (n *Node) noteUnassigned(key string, workload api.Ref, progress []plan.Progress) {
	if len(progress) == 0 {
		n.config.Board.Remove(key)
		return
	}
	note := model.Note{UID: progress[0].UID, Volumes: volumeNotes(progress)}
	note.State = api.StateUnknown
	switch state, reason := n.storeState(); {
	case state != plan.Current:
		note.Reason = reason
	case slices.ContainsFunc(progress, func(p plan.Progress) bool { return p.Step == api.StepUnknown }):
		note.Reason = fmt.Sprintf("its volumes are set up, but the store does not mention it; "+
			"apply its manifest again to adopt them, or run belay volume release %s", workload.Name)
	default:
		note.Reason = "its volumes are being released"
	}
	slices.SortFunc(note.Volumes, func(a, b model.VolumeNote) int { return strings.Compare(a.Name, b.Name) })
	n.config.Board.Set(key, note, n.config.Engine.Now())
}

func volumeNotes(progress []plan.Progress) []model.VolumeNote {
	var notes []model.VolumeNote
	for _, p := range progress {
		notes = append(notes, p.VolumeNote)
	}
	return notes
}
