// Package memory is a store in memory, which a Disk can make durable.
//
// While the disk has room, a commit takes its place in the order at once, and is
// written with all that follow it before the next sync. The methods of
// store.Store show nothing until it is durable. Only a Drafts sees further.
package memory

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var errClosed = errors.New("the store is closed")

// Disk keeps a store. Its calls do not overlap.
type Disk interface {
	// Persist makes commits durable, all or none. It is given the last entry of
	// each key, and the last revision. Its error wraps store.ErrRefused if it left
	// no trace. Commits that were promised room must not be refused for lack of it.
	Persist(entries map[string]store.Entry, revision model.Revision, promised bool) error
	// Room is how many bytes of keys and values the next Persist is promised.
	Room() int
}

// Store is a store.Store.
type Store struct {
	disk Disk
	// turn is held by the one caller who may use the disk.
	turn   chan struct{}
	closed chan struct{}

	mu                sync.RWMutex
	revision, durable model.Revision
	entries           map[string]store.Entry
	keys              []string // sorted
	// unsynced holds the last entry of each key that was written after durable.
	unsynced map[string]store.Entry
	room     int
	watchers map[*watcher]struct{}
	// committed is called between a commit and its sync.
	committed func()
}

// New returns an empty store that keeps nothing.
func New() *Store { return Restore(nil, 0, nil) }

// Restore returns a store with these entries. With no disk it keeps nothing.
func Restore(entries []store.Entry, revision model.Revision, disk Disk) *Store {
	s := &Store{
		disk:     disk,
		turn:     make(chan struct{}, 1),
		closed:   make(chan struct{}),
		revision: revision, durable: revision,
		entries:   make(map[string]store.Entry, len(entries)),
		unsynced:  map[string]store.Entry{},
		watchers:  map[*watcher]struct{}{},
		committed: func() {},
	}
	if disk == nil {
		s.room = math.MaxInt
	}
	for _, entry := range entries {
		s.entries[entry.Key] = entry
	}
	s.keys = slices.Sorted(maps.Keys(s.entries))
	return s
}

// Close writes what is unsynced, ends the watches and fails all later calls.
func (s *Store) Close() error {
	if s.takeTurn(context.Background()) != nil {
		return nil //nolint:nilerr // it is closed already
	}
	defer close(s.closed)
	s.forgoRoom()
	return s.flush()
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
	entry, written := s.entries[key], s.unsynced[key].Revision
	s.mu.RUnlock()
	if err := s.sync(ctx, written); err != nil {
		return store.Entry{}, err
	}
	entry.Key = key
	return entry, nil
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	if err := s.usable(ctx); err != nil {
		return nil, 0, err
	}
	s.mu.RLock()
	entries, revision := s.beneath(prefix), s.durable
	for key, entry := range s.unsynced {
		if strings.HasPrefix(key, prefix) {
			revision = max(revision, entry.Revision)
		}
	}
	s.mu.RUnlock()
	if err := s.sync(ctx, revision); err != nil {
		return nil, 0, err
	}
	return entries, revision, nil
}

func (s *Store) beneath(prefix string) []store.Entry {
	var entries []store.Entry
	i, _ := slices.BinarySearch(s.keys, prefix)
	for ; i < len(s.keys) && strings.HasPrefix(s.keys[i], prefix); i++ {
		entries = append(entries, s.entries[s.keys[i]])
	}
	return entries
}
