package memory

import (
	"context"

	"github.com/belay-storage/belay/internal/core/store"
)

// draftRoom is far more than a planner's commit takes.
const draftRoom = 32 << 10

// Drafts lets planners build on commits that are not yet durable, so that a
// request and all that follows from it share one sync. They must act on the
// world only after Barrier: a crash then loses nothing that anyone has relied
// on, and is the same as a crash a moment earlier.
type Drafts struct {
	store   *Store
	watcher *watcher
}

// Drafts follows the whole store. Committed is called after each commit that is
// not a draft and before its sync, to give the planners their turn.
func (s *Store) Drafts(committed func()) *Drafts {
	s.mu.Lock()
	s.committed = committed
	s.mu.Unlock()
	return &Drafts{store: s, watcher: s.subscribe(store.Watch{})}
}

// Next returns the commits since the last call, durable or not, as a watch would.
func (d *Drafts) Next() (store.Batch, bool) { return d.store.take(d.watcher) }

type draftKey struct{}

func drafting(ctx context.Context) bool { return ctx.Value(draftKey{}) != nil }

// Draft returns a context in which Commit does not wait for the disk, unless the
// disk has too little room for that.
func (d *Drafts) Draft(ctx context.Context) (context.Context, bool) {
	d.store.mu.RLock()
	defer d.store.mu.RUnlock()
	if d.store.room < draftRoom {
		return ctx, false
	}
	return context.WithValue(ctx, draftKey{}, d), true
}

// Barrier returns a function that makes every commit so far durable, or nil if
// they all are.
func (d *Drafts) Barrier() func(context.Context) error {
	s := d.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	if revision := s.revision; revision > s.durable {
		return func(ctx context.Context) error { return s.sync(ctx, revision) }
	}
	return nil
}
