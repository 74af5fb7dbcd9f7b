package plan

import (
	"reflect"
	"slices"

	"github.com/belay-storage/belay/internal/core/annotation"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// assign adds to the assignment each volume that can be resolved, and says what
// the others wait for. It follows the workload's edits, one volume at a time.
func (p *planner) assign(w *api.Workload, node *model.Node, current *model.Assignment) []model.VolumeNote {
	ref := w.Ref(api.KindWorkload)
	next := model.Assignment{Node: node.Name, Workload: ref, UID: w.UID, Edition: w.Edition, Term: node.Term, Owner: w.Spec.Owner}
	r := resolver{planner: p, workload: w, node: node}
	r.step = Step{Kind: Write, Name: "assign", Writes: Writes{}, Reads: []string{p.key, model.NodeKey(node.Name)}}
	var waiting []model.VolumeNote
	for _, volume := range w.Spec.Volumes {
		i := indexOfUse(current, volume.Name)
		if i >= 0 && current.UID == w.UID {
			next.Uses = append(next.Uses, p.refreshed(r.followEdit(volume, current.Uses[i])))
			continue
		}
		p.refused = false
		use, at, reason := r.resolve(volume)
		if at != "" {
			waiting = append(waiting, model.VolumeNote{WorkloadVolumeStatus: api.WorkloadVolumeStatus{Name: volume.Name, Step: at, Reason: reason, Refused: p.refused}})
		}
		switch {
		case i >= 0 && at != "":
			return waiting // to assign the rest would drop the record of this kept data
		case i >= 0:
			use.KeptFrom = current.UID
		case at != "":
			continue
		}
		next.Uses = append(next.Uses, p.refreshed(use))
	}
	next.Uses = append(next.Uses, dropped(w, current)...)
	if current == nil || current.Release || current.Edition != next.Edition || !reflect.DeepEqual(current.Uses, next.Uses) {
		r.step.Writes[model.AssignmentKey(node.Name, ref)] = model.Encode(next)
		p.do(r.step)
	}
	return waiting
}

func indexOfUse(a *model.Assignment, name string) int {
	if a == nil {
		return -1
	}
	return slices.IndexFunc(a.Uses, func(use model.Use) bool { return use.Name == name })
}

// refreshed returns a use with its volume's present size, and the present revisions
// of the secrets and config maps that it reads. That is how its node hears of changes.
func (p *planner) refreshed(use model.Use) model.Use {
	use = p.withSize(use)
	use.Credentials, use.Keep = 0, false
	use.Grow = p.growing(use.Source)
	use.Owner = p.ownerDue(use.Source)
	for _, key := range secretKeys(nodeSecrets(use)...) {
		use.Credentials = max(use.Credentials, p.revisions[key])
	}
	if use.Files != nil {
		files := *use.Files
		files.Revision = p.revisions[model.Key(files.From)]
		use.Files = &files
	}
	return use
}

// ownerDue returns the owner that a new volume has yet to be given, if any. That is the
// claim's as it is now, so that one which the volume cannot take can be removed.
func (p *planner) ownerDue(source model.Source) string {
	volume, claim := p.volumes.get(volumeKey(source.Name)), p.claims.get(claimKey(source.Claim))
	if volume == nil || claim == nil || volume.Annotations[annotation.Owner.Name] == "" {
		return ""
	}
	return claim.Annotations[annotation.Owner.Name]
}
