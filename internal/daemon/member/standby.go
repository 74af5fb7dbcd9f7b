package member

import (
	"context"

	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/standby"
)

// startStandby runs in the loop.
func (m *Member) startStandby() {
	if m.serving && m.standby == nil && m.Identity.Manifests != "" {
		m.standby = standby.Start(m.Machine, m.seen)
	}
}

// stopStandby runs in the loop.
func (m *Member) stopStandby() {
	if m.standby != nil {
		m.standby.Stop()
		m.standby = nil
	}
}

// relistAfterStandby keeps the cluster from making a second volume for a claim
// that a standby has made one for, also in an earlier process.
func (m *Member) relistAfterStandby() error {
	if m.Identity.Manifests == "" {
		return nil
	}
	return cluster.Relist(m.Ctx, m.client.Store(), m.Identity.Node)
}

// withStandby is the node's store. It finds the standby's secrets and config maps.
type withStandby struct {
	store.Store
	member *Member
}

func (s withStandby) Get(ctx context.Context, key string) (store.Entry, error) {
	var running *standby.Standby
	s.member.Loop.Do(func() { running = s.member.standby })
	if running != nil {
		if entry, err := running.Store.Get(ctx, key); err == nil && entry.Value != nil {
			return entry, nil
		}
	}
	return s.Store.Get(ctx, key)
}
