package controller

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// CountVolumes says how many persistent volumes are in each state.
func (c *Controller) CountVolumes() map[api.State]int {
	counts := map[api.State]int{}
	for _, volume := range c.volumes {
		switch {
		case !volume.Deleted.IsZero():
			counts[api.StateDeleting]++
		case volume.Provision != nil:
			counts[api.StateWaiting]++
		case bound(volume):
			counts[api.StateBound]++
		case volume.Retained:
			counts[api.StateRetained]++
		default:
			counts[api.StateAvailable]++
		}
	}
	return counts
}

// SourceOf describes a persistent volume as its node's journal does.
func SourceOf(volume *model.Volume) model.Source { return sourceOf(volume) }
