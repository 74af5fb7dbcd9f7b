package local

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/owner"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const reapEvery = 2 * time.Second

// owned is a workload that lasts as long as a mount namespace has a process.
type owned struct {
	workload api.Ref
	owner    api.Owner
	// witness is a process that was in the namespace. While it is, /proc need
	// not be searched.
	witness atomic.Int64
}

func (m *Machine) noteOwners(batch store.Batch) {
	if batch.Reset {
		clear(m.owners)
	}
	for _, entry := range batch.Entries {
		delete(m.owners, entry.Key)
		if !bytes.Contains(entry.Value, []byte(`"owner"`)) || model.Parse(entry.Key).Kind != model.KindAssignment {
			continue
		}
		if a, err := store.Decode[model.Assignment](entry); err == nil && a.Owner != nil && !a.Release {
			m.owners[entry.Key] = &owned{workload: a.Workload, owner: *a.Owner}
		}
	}
}

// Reap deletes the workloads of runs that were killed and whose processes have
// since ended. It reports whether there were any.
func (m *Machine) Reap(ctx context.Context) bool {
	var suspects []*owned
	m.Loop.Do(func() { suspects = slices.Collect(maps.Values(m.owners)) })
	suspects = slices.DeleteFunc(suspects, func(o *owned) bool { return owner.Has(o.owner, int(o.witness.Load())) })
	if len(suspects) == 0 {
		return false
	}
	owners := make([]api.Owner, len(suspects))
	for i, o := range suspects {
		owners[i] = o.owner
	}
	reaped := false
	for i, verdict := range owner.Check(owners) {
		switch o := suspects[i]; {
		case verdict.Alive:
			if pids, _ := owner.Processes(o.owner); len(pids) > 0 {
				o.witness.Store(int64(pids[0]))
			}
		case verdict.Err == nil:
			changes, err := m.Service.Delete(ctx, o.workload)
			if err != nil && ctx.Err() == nil {
				m.Log.Warn("the workload's processes have ended, but it cannot be deleted", "object", o.workload.String(), "error", err)
			}
			reaped = reaped || err == nil && changes[0].Action == api.Marked
		}
	}
	return reaped
}
