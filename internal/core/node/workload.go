package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
)

func (n *Node) markWorkload(workload api.Ref) {
	n.workloads.Mark(model.AssignmentKey(n.config.Name, workload))
}

// planWorkload keeps the note on a workload, and answers its assignment's
// release once every volume has let go of it.
func (n *Node) planWorkload(key string) []engine.Task {
	workload := model.Parse(key).Ref
	workload.Kind = api.KindWorkload
	var reports []report
	for _, id := range sortedKeys(n.volumesOf[workload]) {
		for _, r := range n.volumes[id].reports {
			if r.workload == workload {
				reports = append(reports, r)
			}
		}
	}
	if len(reports) == 0 {
		delete(n.volumesOf, workload)
	}
	doubt, _ := n.doubt()
	assignment := n.assignments[workload]
	if doubt != "" || assignment == nil || assignment.Term != n.self.Term {
		n.noteUnassigned(key, workload, reports, doubt)
		return nil
	}

	note := model.Note{UID: assignment.UID, Revision: n.mirror.Revision(key)}
	finished := assignment.Release
	for _, u := range assignment.Uses {
		id := u.Source.ID()
		// A volume that is still to be planned has only a report from before the change.
		i := slices.IndexFunc(reports, func(r report) bool {
			return r.ID == id && r.Name == u.Name && r.uid == assignment.UID && r.release == assignment.Release && r.keep == u.Keep
		})
		if i < 0 {
			return nil
		}
		note.Volumes = append(note.Volumes, reports[i].VolumeNote)
		finished = finished && reports[i].Step == api.StepReleased
	}
	n.config.Board.Set(key, note, n.config.Engine.Now())
	if !finished || assignment.Released {
		return nil
	}
	next := *assignment
	next.Released = true
	return []engine.Task{n.commit("released", n.mirror.Txn(map[string][]byte{key: model.Encode(next)}), nil)}
}

// noteUnassigned describes a workload that only the journal knows of.
func (n *Node) noteUnassigned(key string, workload api.Ref, reports []report, doubt string) {
	if len(reports) == 0 {
		n.config.Board.Remove(key)
		return
	}
	note := model.Note{UID: reports[0].uid}
	note.State = api.StateUnknown
	note.Reason = cmp.Or(doubt, fmt.Sprintf(
		"its volumes are set up, but the store does not mention it; apply its manifest again to adopt them, or run belay volume release %s",
		workload.Name))
	if !slices.ContainsFunc(reports, func(r report) bool { return r.Step == api.StepUnknown }) && doubt == "" {
		note.Reason = "its volumes are being released"
	}
	for _, r := range reports {
		note.Volumes = append(note.Volumes, r.VolumeNote)
	}
	slices.SortFunc(note.Volumes, func(a, b model.VolumeNote) int { return strings.Compare(a.Name, b.Name) })
	n.config.Board.Set(key, note, n.config.Engine.Now())
}
