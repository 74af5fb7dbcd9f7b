package memory

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var errNoRoom = errors.New("the disk has promised no room")

// Commit implements store.Store.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if err := s.usable(ctx); err != nil {
		return 0, refused(err)
	}
	revision, err := s.commitAhead(txn)
	if errors.Is(err, errNoRoom) {
		revision, err = s.commitInTurn(ctx, txn)
	}
	if err != nil || drafting(ctx) {
		return revision, err
	}
	if len(txn.Put) > 0 {
		s.mu.RLock()
		committed := s.committed
		s.mu.RUnlock()
		committed()
	}
	// The commit can no longer be withdrawn, so its outcome is awaited even if the caller's
	// context ends.
	if err := s.sync(context.WithoutCancel(ctx), revision); err != nil {
		return 0, err
	}
	return revision, nil
}

func refused(cause error) error { return fmt.Errorf("%w: %w", store.ErrRefused, cause) }

// commitAhead applies a commit in memory, and leaves it to the next sync to write.
func (s *Store) commitAhead(txn store.Txn) (model.Revision, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	commit, err := s.plan(txn)
	if err != nil || len(commit.Entries) == 0 {
		return s.revision, err
	}
	if s.disk == nil {
		s.durable = commit.Revision
	} else if size := sizeOf(slices.Values(commit.Entries)); size > s.room {
		return 0, errNoRoom
	} else {
		s.room -= size
		for _, entry := range commit.Entries {
			s.unsynced[entry.Key] = entry
		}
	}
	s.publish(commit)
	return commit.Revision, nil
}

// commitInTurn makes room by writing what is unsynced. If the commit still does
// not fit, it is written alone and before it shows, so that a full disk can
// refuse new work and take no deletion down with it.
func (s *Store) commitInTurn(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if err := s.takeTurn(ctx); err != nil {
		return 0, refused(err)
	}
	defer func() { <-s.turn }()
	if revision, err := s.commitAhead(txn); !errors.Is(err, errNoRoom) {
		return revision, err
	}
	s.forgoRoom()
	if err := s.flush(); err != nil {
		return 0, refused(err)
	}
	defer s.renewRoom()
	s.mu.RLock()
	commit, err := s.plan(txn)
	s.mu.RUnlock()
	if err != nil || len(commit.Entries) == 0 {
		return commit.Revision - 1, err
	}
	written := make(map[string]store.Entry, len(commit.Entries))
	for _, entry := range commit.Entries {
		written[entry.Key] = entry
	}
	if err := s.disk.Persist(written, commit.Revision, false); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(commit)
	s.durable = commit.Revision
	return commit.Revision, nil
}

// plan returns what the transaction changes, as the next commit.
func (s *Store) plan(txn store.Txn) (store.Batch, error) {
	commit := store.Batch{Revision: s.revision + 1}
	for key, revision := range txn.If {
		if s.entries[key].Revision != revision {
			return commit, store.ErrConflict
		}
	}
	for _, key := range slices.Sorted(maps.Keys(txn.Put)) {
		if value := txn.Put[key]; value != nil || s.entries[key].Revision != 0 {
			commit.Entries = append(commit.Entries, store.Entry{Key: key, Value: bytes.Clone(value), Revision: commit.Revision})
		}
	}
	return commit, nil
}

func (s *Store) publish(commit store.Batch) {
	for _, entry := range commit.Entries {
		i, exists := slices.BinarySearch(s.keys, entry.Key)
		if entry.Value == nil {
			s.keys = slices.Delete(s.keys, i, i+1)
			delete(s.entries, entry.Key)
			continue
		}
		if !exists {
			s.keys = slices.Insert(s.keys, i, entry.Key)
		}
		s.entries[entry.Key] = entry
	}
	s.revision = commit.Revision
	for w := range s.watchers {
		w.offer(commit)
	}
}
