package memory

import (
	"context"
	"strings"

	"github.com/belay-storage/belay/internal/store"
)

// maxBacklog is how many commits wait for a slow watcher before it gets a
// reset in their place.
const maxBacklog = 4096

// watcher is guarded by its store's mu.
type watcher struct {
	store.Watch
	wake    chan struct{}
	backlog []store.Batch
	reset   bool
}

// Watch implements store.Store.
func (s *Store) Watch(ctx context.Context, watch store.Watch, deliver func(store.Batch)) error {
	w := &watcher{Watch: watch, wake: make(chan struct{}, 1), reset: true}
	s.mu.Lock()
	s.watchers[w] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}()
	for s.usable(ctx) == nil {
		for _, batch := range s.take(w) {
			deliver(batch)
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-s.closed:
		}
	}
	return s.usable(ctx)
}

func (s *Store) take(w *watcher) []store.Batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	batches := w.backlog
	if w.reset {
		batches = []store.Batch{{Reset: true, Revision: s.revision}}
		if !w.ChangesOnly {
			batches[0].Entries = s.beneath(w.Prefix)
		}
	}
	w.backlog, w.reset = nil, false
	return batches
}

func (w *watcher) offer(commit store.Batch) {
	batch := store.Batch{Revision: commit.Revision}
	for _, entry := range commit.Entries {
		if strings.HasPrefix(entry.Key, w.Prefix) {
			batch.Entries = append(batch.Entries, entry)
		}
	}
	switch {
	case len(batch.Entries) == 0 || w.reset:
		return
	case len(w.backlog) == maxBacklog:
		w.backlog, w.reset = nil, true
	default:
		w.backlog = append(w.backlog, batch)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
