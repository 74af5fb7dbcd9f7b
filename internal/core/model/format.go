package model

import "github.com/belay-storage/belay/api"

// Format is the latest version of the store's keys and values that this belay knows.
// It refuses a store of a later one.
const Format = 2

// Feature is something that a belay of an earlier format would erase or misread.
// A cluster uses it only once the store has risen to the feature's format, which
// happens when every node knows that format, and keeps the older ones out.
type Feature struct {
	Format int
	// Action completes the sentence "... waits until every node is upgraded".
	Action string
}

// The features, each with what a belay of the format before would do to it.
var (
	// SealedSecrets cannot be read by format 1.
	SealedSecrets = Feature{2, "sealing secrets"}
	// UniqueNames would hide a volume from format 1 whenever the store does not list
	// it, because format 1 then looks for it under Format1VolumeName.
	UniqueNames = Feature{2, "giving a volume a name that is never used again"}
	// UnrecordedVolumes have no claim, so format 1 would give one to any claim that fits.
	UnrecordedVolumes = Feature{2, "listing a volume that was found without its record"}
	// EditedWorkloads have a new edition or UID, which a controller of format 1 does not notice.
	EditedWorkloads = Feature{2, "changing a workload's volumes"}
	// KeptEmptyDirs would be deleted by a node of format 1.
	KeptEmptyDirs = Feature{2, "keeping an emptyDir through a drain"}
	// Annotations that are addressed to belay would be ignored by format 1, and erased.
	Annotations = Feature{2, "an annotation that starts with belay/"}
	// Pools are named in handles, which format 1 takes for names in the default pool.
	Pools = Feature{2, "a class with a pool of its own"}
	// Trash needs requests that a node of format 1 refuses, and a controller of format 1
	// would make an empty volume for one that is undeleted.
	Trash = Feature{2, "using the trash"}
	// Protection would be erased by format 1, which would also destroy the data.
	Protection = Feature{2, "protecting a volume"}
	// RenamedVolumes may have the name that format 1 gives to the volume of another claim.
	RenamedVolumes = Feature{2, "renaming a volume"}
	// ForgottenDrivers are marks on assignments and attachments, which format 1 erases.
	ForgottenDrivers = Feature{2, "releasing a volume without its driver"}
	// GrownVolumes have sizes on their claims and assignments, which format 1 erases.
	GrownVolumes = Feature{2, "growing a volume"}
)

// Allows reports whether a feature may be used. A store that has no Cluster yet is
// new, and so has the latest format.
func (c *Cluster) Allows(feature Feature) bool { return c == nil || c.Format >= feature.Format }

// VolumeNameFor names the volume that is to be made for a claim. Until the nodes have
// been asked to list the data of format 1, only that format's name can find it.
func (c *Cluster) VolumeNameFor(clusterName string, claim api.Meta) string {
	if !c.Allows(UniqueNames) || c != nil && c.Relisting {
		return Format1VolumeName(clusterName, claim.Ref(api.KindClaim))
	}
	return VolumeName(clusterName, claim)
}
