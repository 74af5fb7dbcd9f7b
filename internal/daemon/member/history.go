package member

import (
	"context"
	"time"
)

const (
	// keptRevisions is how far a watch may fall behind before it must list again.
	keptRevisions = 10_000
	historyPeriod = 5 * time.Minute
	// nearlyFull is the part of its quota from which etcd is warned of.
	nearlyFull = 0.75

	etcdNearlyFull = "etcd has used three quarters of its quota (taken to be 2 GiB before etcd 3.6), and takes no more changes once it is full; " +
		"run etcdctl compact and etcdctl defrag, and start etcd with --auto-compaction-retention 1h"
)

// trimHistory keeps etcd from filling up, for as long as this node leads.
func (m *Member) trimHistory(ctx context.Context) {
	periodically(ctx, func() {
		if err := m.client.Trim(ctx, keptRevisions); err != nil && ctx.Err() == nil {
			m.Log.Warn("etcd's history cannot be compacted; start etcd with --auto-compaction-retention 1h", "error", err)
		}
	})
}

// watchFullness warns of an etcd that fills up all the same, as one that others use may.
func (m *Member) watchFullness(ctx context.Context) {
	periodically(ctx, func() {
		full := m.client.Fullness(ctx) >= nearlyFull
		was := m.nearlyFull.Swap(full)
		if full && !was {
			m.Log.Warn(etcdNearlyFull)
		}
	})
}

func periodically(ctx context.Context, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-ctx.Done():
		case <-time.After(historyPeriod):
		}
	}
}

// Warnings adds what is wrong with etcd to the machine's warnings.
func (m *Member) Warnings() []string {
	warnings := m.Machine.Warnings()
	if m.nearlyFull.Load() {
		warnings = append(warnings, etcdNearlyFull)
	}
	return warnings
}
