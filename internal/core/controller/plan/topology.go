package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// hostnameLabel is the one label that every node has: its name.
const hostnameLabel = "kubernetes.io/hostname"

// Unreachable says why a node cannot use a volume, if it cannot.
func Unreachable(volume *model.Volume, node *model.Node) string {
	labels := map[string]string{hostnameLabel: node.Name}
	maps.Copy(labels, node.Drivers[SourceOf(volume).Driver].Topology)
	switch {
	case volume.Node != "" && volume.Node != node.Name:
		return fmt.Sprintf("volume %s is kept on node %s and cannot leave it; set the workload's nodeName to that", volume.Name, volume.Node)
	case !reaches(volume.Spec.Topology, labels):
		return fmt.Sprintf("volume %s needs a node with %s, but node %s has %s; move the workload to such a node",
			volume.Name, describeTopology(volume.Spec.Topology), node.Name, describeLabels(labels))
	default:
		return ""
	}
}

// outOfReach is Unreachable for a volume that is already assigned. A node's topology
// can change after that, as when its root comes up in another zone. A driver that is
// not connected gives no topology, which proves nothing.
func (p *planner) outOfReach(source model.Source, node *model.Node) string {
	if _, registered := node.Drivers[source.Driver]; !registered {
		return ""
	}
	for _, volume := range p.volumes.linkedTo(volumeTopic(source.ID())) {
		if reason := Unreachable(volume, node); reason != "" {
			return reason
		}
	}
	return ""
}

// reaches compares keys without regard to case, as CSI does.
func reaches(topology api.Topology, labels map[string]string) bool {
	folded := make(map[string]string, len(labels))
	for key, value := range labels {
		folded[strings.ToLower(key)] = value
	}
	return len(topology) == 0 || slices.ContainsFunc(topology, func(term []api.Requirement) bool {
		return !slices.ContainsFunc(term, func(r api.Requirement) bool {
			r.Key = strings.ToLower(r.Key)
			return !meets(r, folded)
		})
	})
}

func meets(r api.Requirement, labels map[string]string) bool {
	value, ok := labels[r.Key]
	switch r.Operator {
	case "In":
		return ok && slices.Contains(r.Values, value)
	case "NotIn":
		return !ok || !slices.Contains(r.Values, value)
	case "Exists":
		return ok
	default:
		return !ok
	}
}

// segments spells a class's topology out as CSI wants it: one map for each place.
func segments(topology api.Topology) []map[string]string {
	var all []map[string]string
	for _, term := range topology {
		places := []map[string]string{{}}
		for _, r := range term {
			var longer []map[string]string
			for _, place := range places {
				for _, value := range r.Values {
					next := maps.Clone(place)
					next[r.Key] = value
					longer = append(longer, next)
				}
			}
			places = longer
		}
		all = append(all, places...)
	}
	return all
}

func describeTopology(topology api.Topology) string {
	var terms []string
	for _, term := range topology {
		var parts []string
		for _, r := range term {
			parts = append(parts, strings.TrimSpace(r.Key+" "+r.Operator+" "+strings.Join(r.Values, ",")))
		}
		terms = append(terms, strings.Join(parts, " and "))
	}
	return strings.Join(terms, ", or ")
}

func describeLabels(labels map[string]string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		parts = append(parts, key+"="+labels[key])
	}
	return strings.Join(parts, ", ")
}
