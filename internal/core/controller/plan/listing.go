package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
)

// placement is a volume on a machine, as a driver names the two.
type placement struct{ handle, nodeID string }

// listing is a driver's answer to a List.
type listing struct {
	driver string
	// attached has, for each handle, the IDs of the nodes that it is attached to.
	attached map[string][]string
	// recorded is what the store knew before the driver was asked.
	recorded map[placement][]string
}

// planListing asks a driver where its volumes are attached, once in each audit.
func (p *planner) planListing(driver string) {
	if p.auditDue[p.key] && p.cannotCall(driver, "") == "" {
		p.do(Step{Kind: List, Name: "list", Call: &Call{Lane: repeatLane(driver), Driver: driver, recorded: p.placements(driver)}})
	}
}

// placements maps each place where belay may have attached a driver's volume to
// the keys that say so.
func (v *View) placements(driver string) map[placement][]string {
	keys := map[placement][]string{}
	for key := range v.linked[driverTopic(driver)].all {
		if t := v.tombstones.get(key); t != nil {
			at := placement{t.Source.Handle, t.NodeID}
			keys[at] = append(keys[at], key)
		} else if a := v.attachments.get(key); a != nil && a.NodeID != "" {
			at := placement{a.Source.Handle, a.NodeID}
			keys[at] = append(keys[at], key)
		}
	}
	return keys
}

// learnListing returns the topics of the volumes that a listing has news of. A
// listing can be out of date, so all that it causes is a repeated attach or a report.
func (v *View) learnListing(l *listing) []string {
	var changed []string
	recorded := v.placements(l.driver)
	for at, keys := range recorded {
		for _, key := range keys {
			if nodes, listed := l.attached[at.handle]; listed && v.confirmed[key] && !slices.Contains(nodes, at.nodeID) {
				delete(v.confirmed, key)
				changed = append(changed, volumeTopic(layout.VolumeID(l.driver, at.handle)))
			}
		}
	}
	for handle, nodes := range l.attached {
		topic := volumeTopic(layout.VolumeID(l.driver, handle))
		foreign := slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(node string) bool {
			return l.recorded[placement{handle, node}] != nil || recorded[placement{handle, node}] != nil
		})
		report := ""
		if len(foreign) > 0 && v.linked[topic].size() > 0 {
			report = fmt.Sprintf("driver %s lists it as attached to %s, which belay did not do and will not undo", l.driver, strings.Join(foreign, ", "))
		}
		if v.foreign[topic] != report {
			changed = append(changed, topic)
		}
		setOrDelete(v.foreign, topic, report)
	}
	slices.Sort(changed)
	return changed
}
