package plan

import (
	"maps"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// followEdit returns an assigned use as the workload now asks for it. One that
// cannot be changed while it is mounted is marked as leaving, and the volume is
// assigned anew once the node has dropped it.
func (r *resolver) followEdit(volume api.WorkloadVolume, use model.Use) model.Use {
	edit := r.workload.Edits[volume.Name]
	switch {
	case use.Superseded(r.workload), r.renamedFrom(use.Source.Name, use.Source.Claim):
		use.Leaving = true
		return use
	case edit.Changed <= use.Edition:
		return use
	}
	wanted := model.Use{Name: use.Name, Source: use.Source}
	wanted.ReadOnly = volume.ReadOnly
	setPublish(r.workload, &wanted, r.settingsOf(use.Source.Driver))
	remount := onHostPath(use.Source) && (wanted.ReadOnly != use.ReadOnly || !maps.Equal(wanted.Attributes, use.Attributes))
	unusable := r.misused(use.Name, use.Source) != "" || impossibleMode(r.workload.Spec, wanted) != ""
	switch {
	case volume.EmptyDir != nil && volume.EmptyDir.Memory:
		use.Source = inlineSource(r.workload, volume) // its limit may have been raised
	case volume.EmptyDir == nil && (remount || unusable):
		use.Leaving = true
		return use
	}
	use.SubPaths, use.Edition = wanted.SubPaths, edit.Changed
	return use
}

// dropped returns the uses of an assignment whose names the workload no longer has, marked as leaving.
func dropped(w *api.Workload, a *model.Assignment) []model.Use {
	if a == nil || a.Release {
		return nil
	}
	declared := map[string]bool{}
	for _, volume := range w.Spec.Volumes {
		declared[volume.Name] = true
	}
	var uses []model.Use
	for _, use := range a.Uses {
		if !declared[use.Name] {
			use.Leaving = true
			uses = append(uses, use)
		}
	}
	return uses
}

// asMounted gives a source the mount options that its volume has on the node. They
// may have been edited since, and one filesystem is mounted with one set.
func (r *resolver) asMounted(source model.Source) model.Source {
	if source.Traits().Borrowed {
		return source
	}
	for _, a := range r.assignments.linkedTo(volumeTopic(source.ID())) {
		for _, use := range a.Uses {
			if a.Node == r.node.Name && !a.Releases(use) && use.Source.Name == source.Name && use.Source.ReadOnly == source.ReadOnly {
				source.MountOptions = use.Source.MountOptions
				return source
			}
		}
	}
	return source
}
