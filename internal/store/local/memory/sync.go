package memory

import (
	"context"
	"errors"
	"iter"
	"maps"
	"strings"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// sync returns once a revision is durable. Whoever has the turn writes for all
// who wait. Its error leaves the outcome of their commits unknown.
func (s *Store) sync(ctx context.Context, revision model.Revision) error {
	if s.synced(revision) {
		return nil
	}
	if err := s.takeTurn(ctx); err != nil {
		if s.synced(revision) {
			return nil
		}
		return err
	}
	defer func() { <-s.turn }()
	if s.synced(revision) {
		return nil
	}
	if err := s.flush(); err != nil {
		s.forgoRoom()
		return err
	}
	s.renewRoom()
	return nil
}

func (s *Store) synced(revision model.Revision) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.durable >= revision
}

func (s *Store) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closed:
		return errClosed
	}
}

// flush writes the unsynced commits. The caller must hold the turn. What it fails to write
// stays for the next attempt.
func (s *Store) flush() error {
	s.mu.RLock()
	entries, revision := maps.Clone(s.unsynced), s.revision
	s.mu.RUnlock()
	if len(entries) == 0 {
		return nil
	}
	if err := s.disk.Persist(entries, revision, true); err != nil {
		// Even if this attempt left no trace, a later one will write these commits.
		return errors.New(strings.TrimPrefix(err.Error(), store.ErrRefused.Error()+": "))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.durable = revision
	later := map[string]store.Entry{} // a map that was once large stays slow to walk
	for key, entry := range s.unsynced {
		if entry.Revision > revision {
			later[key] = entry
		}
	}
	s.unsynced = later
	return nil
}

// forgoRoom makes every commit wait for the disk, until renewRoom.
func (s *Store) forgoRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.room = 0
}

func (s *Store) renewRoom() {
	room := s.disk.Room()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.room = room - sizeOf(maps.Values(s.unsynced))
}

func sizeOf(entries iter.Seq[store.Entry]) (size int) {
	for entry := range entries {
		size += len(entry.Key) + len(entry.Value)
	}
	return size
}
