package plan

import "github.com/belay-storage/belay/api"

// CountVolumes says how many persistent volumes are in each state.
func (v *View) CountVolumes() map[api.State]int {
	counts := map[api.State]int{}
	for _, volume := range v.volumes.byKey {
		counts[stateOf(volume)]++
	}
	return counts
}
