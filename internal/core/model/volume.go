package model

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
)

// provisionedPrefix starts the name of every volume that belay provisions.
const provisionedPrefix = "pvc-"

// VolumeName names the volume that is made for a claim. A claim that is made
// again has another UID, so no name is used twice.
func VolumeName(cluster string, claim api.Meta) string {
	return provisionedPrefix + layout.Hash(cluster, claim.Namespace, claim.Name, claim.UID)
}

// Format1VolumeName is the name that format 1 gave to the volume of every claim
// of a name. Such a volume may have no record, and is then known by this alone.
func Format1VolumeName(cluster string, claim api.Ref) string {
	return provisionedPrefix + layout.Hash(cluster, claim.Namespace, claim.Name)
}

// Provisioned reports whether a volume's name is one that belay gives out.
func Provisioned(name string) bool {
	hash, ok := strings.CutPrefix(name, provisionedPrefix)
	return ok && layout.IsHash(hash)
}

// InPool reports whether the volume's data is in its node's pool.
func (v *Volume) InPool() bool {
	return v.Spec.CSI != nil && (v.Spec.CSI.Driver == builtin.Dir || v.Spec.CSI.Driver == builtin.Disk)
}

// Made returns the volume once its driver has answered the create call.
func (v *Volume) Made(answer Created) Volume {
	next, source := *v, *v.Spec.CSI
	source.Handle, source.Attributes = answer.Handle, answer.Attributes
	next.Provision, next.Spec.CSI, next.Spec.Topology = nil, &source, TopologyOf(answer.Topology)
	if answer.Size > 0 {
		next.Spec.Size, next.TooSmall = answer.Size, answer.Size < v.Spec.Size
	}
	return next
}

// TopologyOf turns CSI's topology segments into requirements.
func TopologyOf(segments []map[string]string) api.Topology {
	var topology api.Topology
	for _, segment := range segments {
		var term []api.Requirement
		for _, key := range slices.Sorted(maps.Keys(segment)) {
			term = append(term, api.Requirement{Key: key, Operator: "In", Values: []string{segment[key]}})
		}
		topology = append(topology, term)
	}
	return topology
}

// VolumeCommand spells out a `belay volume` command for a message, with the
// namespace that the volume belongs to.
func VolumeCommand(verb, name, namespace string) string {
	return Command(namespace, "volume "+verb+" "+name)
}

// Command spells out a command for a message, with -n unless the namespace is the default.
func Command(namespace, words string) string {
	if namespace == "" || namespace == api.DefaultNamespace {
		return "belay " + words
	}
	return "belay -n " + namespace + " " + words
}
