package apiserver

import (
	"fmt"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

func propagationOf(spec api.WorkloadSpec, volume string) (most api.Propagation) {
	for _, mount := range spec.Mounts {
		if mount.Volume == volume && mount.Propagation != "" && most != api.Bidirectional {
			most = mount.Propagation
		}
	}
	return most
}

// checkHostPaths refuses at once what a new workload would otherwise wait for.
// The publish checks the path again, so nothing here is a condition of the commit.
// A watched file's workload is left to wait, since nobody is there to try again.
func (a *application) checkHostPaths(workload api.Workload) error {
	for i, volume := range workload.Spec.Volumes {
		if volume.HostPath == nil || a.Manifest != "" {
			continue
		}
		var fault error
		path, propagation := volume.HostPath.Path, propagationOf(workload.Spec, volume.Name)
		if a.config.VetPath != nil && workload.Spec.Node == a.config.Node {
			fault = a.config.VetPath(path, propagation)
		}
		if fault == nil && propagation == api.Bidirectional {
			stored, err := loadAll[api.Workload](a.reader, model.Prefix(api.KindWorkload, ""))
			if err != nil {
				return err
			}
			others := a.created
			for _, other := range stored {
				if other.Key != model.Key(workload.Ref(api.KindWorkload)) {
					others = append(others, other.object)
				}
			}
			fault = checkAlone(path, workload.Spec.Node, others)
		}
		if fault != nil {
			refusal := refuse(api.CodeConflict, workload.Ref(api.KindWorkload), "%v", fault)
			refusal.Field = fmt.Sprintf("spec.volumes[%d].hostPath.path", i)
			return refusal
		}
	}
	a.created = append(a.created, workload)
	return nil
}

func checkAlone(path, node string, others []api.Workload) error {
	for _, other := range others {
		for _, volume := range other.Spec.Volumes {
			if other.Spec.Node == node && other.Deleted.IsZero() && volume.HostPath != nil &&
				validate.Overlap(path, volume.HostPath.Path) && propagationOf(other.Spec, volume.Name) == api.Bidirectional {
				return fmt.Errorf("%s overlaps %s of %s, and two Bidirectional mounts that overlap multiply the mount table; delete that one, or use HostToContainer",
					path, volume.HostPath.Path, other.Ref(api.KindWorkload))
			}
		}
	}
	return nil
}
