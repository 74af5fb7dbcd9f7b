package solo

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// listPatience is how long a single command waits for the pool to be listed.
const listPatience = 2 * time.Second

// listVolumes has the store show the volumes that only the disks know of. A single
// command waits for that, since it may be about one of them.
func (s *Solo) listVolumes(ctx context.Context) {
	self, _, _ := store.Read[model.Node](ctx, s.Store, model.NodeKey(s.Identity.Node))
	if s.Root == nil || s.ReadOnly && self != nil && self.Unlisted == 0 && !self.LacksPool() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	var inUse []model.Source
	s.Loop.Do(func() { inUse = s.Node.InUse() })
	err := s.Comparer(s.Store, true).Compare(ctx, inUse)
	if err == nil {
		return
	}
	if s.ReadOnly {
		s.Findings = append(s.Findings, "the data in a pool of this node cannot be listed: "+err.Error())
	}
	s.Loop.Do(s.Node.List)
}
