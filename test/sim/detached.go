package sim

import (
	"context"

	"github.com/belay-storage/belay/internal/core/node"
)

// CheckDetached finds no user, since the simulated kernel has no open files.
func (host) CheckDetached(context.Context, node.DetachedRequest) error { return nil }
