package sim

import (
	"context"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
)

// CheckCopies finds none, since the simulated kernel has one mount table.
func (host) CheckCopies(context.Context, node.CopiesRequest) error { return nil }

// StandIn mounts nothing, since the simulated drivers need no mount to tear down.
func (h host) StandIn(_ context.Context, where layout.Point) (node.Vacancy, error) {
	if h.at(where).exists {
		return node.Occupied, nil
	}
	return node.Cleared, nil
}
