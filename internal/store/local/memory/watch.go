package memory

import (
	"context"
	"strings"

	"github.com/belay-storage/belay/internal/core/store"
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
	w := s.subscribe(watch)
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}()
	for s.usable(ctx) == nil {
		if batch, ok := s.take(w); ok {
			if err := s.sync(ctx, batch.Revision); err != nil {
				return err
			}
			deliver(batch)
			continue
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-s.closed:
		}
	}
	return s.usable(ctx)
}

func (s *Store) subscribe(watch store.Watch) *watcher {
	w := &watcher{Watch: watch, wake: make(chan struct{}, 1), reset: true}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	return w
}

// take returns all that the watcher has yet to hear, as one batch.
func (s *Store) take(w *watcher) (batch store.Batch, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.reset {
		batch = store.Batch{Reset: true, Revision: s.revision}
		if !w.ChangesOnly {
			batch.Entries = s.beneath(w.Prefix)
		}
	}
	for _, commit := range w.backlog {
		batch.Revision, batch.Entries = commit.Revision, append(batch.Entries, commit.Entries...)
	}
	ok = w.reset || len(w.backlog) > 0
	w.backlog, w.reset = nil, false
	return batch, ok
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
