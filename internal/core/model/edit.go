package model

import (
	"slices"

	"github.com/belay-storage/belay/api"
)

// Superseded reports whether the workload has dropped the use's volume since the
// use was made, or has given its name to another.
func (u Use) Superseded(w *api.Workload) bool {
	declared := slices.ContainsFunc(w.Spec.Volumes, func(volume api.WorkloadVolume) bool { return volume.Name == u.Name })
	return u.Leaving || !declared || w.Edits[u.Name].Replaced > u.Edition
}

// Releases reports whether the node is to give up one of the assignment's uses.
func (a *Assignment) Releases(use Use) bool { return a.Release || use.Leaving }
