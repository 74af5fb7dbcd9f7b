package standby

import (
	"slices"

	"github.com/belay-storage/belay/api"
)

// clusterFacts is what the root remembers of how the cluster binds claims.
type clusterFacts struct {
	// named is set if the cluster's name is known. The names of volumes derive from it.
	named bool
	// otherDefault is set if a claim that names no class may not be of class dir.
	otherDefault bool
}

// withoutUncertainClaims leaves out each claim that the cluster might bind otherwise,
// by a class or a volume that the directory does not have. Its workloads then wait.
func (f clusterFacts) withoutUncertainClaims(all api.Objects) api.Objects {
	f.otherDefault = f.otherDefault || slices.ContainsFunc(all.Classes, func(c api.Class) bool { return c.Spec.Default }) ||
		slices.ContainsFunc(all.Volumes, func(v api.Volume) bool { return v.Spec.Class == "" })
	all.Claims = slices.DeleteFunc(slices.Clone(all.Claims), func(claim api.Claim) bool { return !f.certain(claim, all.Volumes) })
	return all
}

func (f clusterFacts) certain(claim api.Claim, volumes []api.Volume) bool {
	meant := func(v api.Volume) bool {
		return v.Name == claim.Spec.Volume || v.Spec.ReservedFor.Namespace == claim.Namespace && v.Spec.ReservedFor.Name == claim.Name
	}
	switch class := claim.Spec.Class; {
	case slices.ContainsFunc(volumes, meant):
		return true
	case claim.Spec.Volume != "" || !f.named:
		return false
	case class == nil:
		return !f.otherDefault
	default:
		return *class == api.ClassDir || *class == api.ClassDisk
	}
}
