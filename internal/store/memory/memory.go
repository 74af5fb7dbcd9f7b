// Package memory is a store in memory, which a hook can make durable. It
// starts no goroutine.
package memory

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/belay-storage/belay/internal/store"
)

var errClosed = errors.New("the store is closed")

// Persist makes a group of commits durable, all or none. It is given the last
// entry of each key, and the last revision. Calls do not overlap. Its error
// wraps store.ErrRefused if it left no trace.
type Persist func(entries map[string]store.Entry, revision store.Revision) error

// Store is a store.Store.
type Store struct {
	persist Persist
	// turn is held by the caller who is committing for all that were queued.
	turn   chan struct{}
	closed chan struct{}

	queueMu sync.Mutex
	queue   []*request

	// Only the holder of turn changes revision, entries and keys.
	mu       sync.RWMutex
	revision store.Revision
	entries  map[string]store.Entry
	keys     []string // sorted
	watchers map[*watcher]struct{}
}

// New returns an empty store that keeps nothing.
func New() *Store { return Restore(nil, 0, nil) }

// Restore returns a store with these entries, which shows no commit until
// persist, if there is one, has returned for it.
func Restore(entries []store.Entry, revision store.Revision, persist Persist) *Store {
	if persist == nil {
		persist = func(map[string]store.Entry, store.Revision) error { return nil }
	}
	s := &Store{
		persist:  persist,
		turn:     make(chan struct{}, 1),
		closed:   make(chan struct{}),
		revision: revision,
		entries:  make(map[string]store.Entry, len(entries)),
		watchers: map[*watcher]struct{}{},
	}
	for _, entry := range entries {
		s.entries[entry.Key] = entry
	}
	s.keys = slices.Sorted(maps.Keys(s.entries))
	return s
}

// Close waits for the commit in flight, ends the watches and fails all later calls.
func (s *Store) Close() {
	select {
	case s.turn <- struct{}{}:
		close(s.closed)
	case <-s.closed:
	}
}

func (s *Store) usable(ctx context.Context) error {
	select {
	case <-s.closed:
		return errClosed
	default:
		return ctx.Err()
	}
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := s.usable(ctx); err != nil {
		return store.Entry{}, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	entry := s.entries[key]
	entry.Key = key
	return entry, nil
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]store.Entry, store.Revision, error) {
	if err := s.usable(ctx); err != nil {
		return nil, 0, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.beneath(prefix), s.revision, nil
}

func (s *Store) beneath(prefix string) []store.Entry {
	var entries []store.Entry
	i, _ := slices.BinarySearch(s.keys, prefix)
	for ; i < len(s.keys) && strings.HasPrefix(s.keys[i], prefix); i++ {
		entries = append(entries, s.entries[s.keys[i]])
	}
	return entries
}
