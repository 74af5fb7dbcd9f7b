package memory

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/belay-storage/belay/internal/store"
)

type request struct {
	txn  store.Txn
	done chan struct{}

	revision store.Revision
	err      error
}

// Commit implements store.Store. Commits that arrive while one is being made
// durable are made durable together, by whichever of their callers is next.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Revision, error) {
	if err := s.usable(ctx); err != nil {
		return 0, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	if len(txn.Put) == 0 {
		s.mu.RLock()
		defer s.mu.RUnlock()
		if err := s.check(txn, nil); err != nil {
			return 0, err
		}
		return s.revision, nil
	}
	r := &request{txn: txn, done: make(chan struct{})}
	s.queueMu.Lock()
	s.queue = append(s.queue, r)
	s.queueMu.Unlock()
	select {
	case <-r.done:
	case s.turn <- struct{}{}:
		s.commitQueued(r)
		<-s.turn
	case <-ctx.Done():
		s.withdraw(r, ctx.Err())
	case <-s.closed:
		s.withdraw(r, errClosed)
	}
	<-r.done
	return r.revision, r.err
}

// withdraw refuses a request unless it is already being committed.
func (s *Store) withdraw(r *request, cause error) {
	s.queueMu.Lock()
	defer s.queueMu.Unlock()
	if i := slices.Index(s.queue, r); i >= 0 {
		s.queue = slices.Delete(s.queue, i, i+1)
		r.err = fmt.Errorf("%w: %w", store.ErrRefused, cause)
		close(r.done)
	}
}

func (s *Store) commitQueued(own *request) {
	select {
	case <-own.done:
		return // each caller in the queue is waiting for the turn too
	default:
	}
	s.queueMu.Lock()
	group := s.queue
	s.queue = nil
	s.queueMu.Unlock()
	if err := s.commitGroup(group); errors.Is(err, store.ErrRefused) && len(group) > 1 {
		// New work that a full disk refuses must not take a deletion down with it.
		for _, r := range group {
			_ = s.commitGroup([]*request{r}) // the request has the error
		}
	}
	for _, r := range group {
		close(r.done)
	}
}

func (s *Store) commitGroup(group []*request) error {
	revision := s.revision
	written := map[string]store.Entry{}
	var commits []store.Batch
	for _, r := range group {
		if r.revision, r.err = 0, s.check(r.txn, written); r.err != nil {
			continue
		}
		commit := store.Batch{Revision: revision + 1}
		for _, key := range slices.Sorted(maps.Keys(r.txn.Put)) {
			if value := r.txn.Put[key]; value != nil || s.revisionOf(key, written) != 0 {
				written[key] = store.Entry{Key: key, Value: bytes.Clone(value), Revision: commit.Revision}
				commit.Entries = append(commit.Entries, written[key])
			}
		}
		if len(commit.Entries) > 0 {
			commits, revision = append(commits, commit), commit.Revision
		}
		r.revision = revision
	}
	if len(commits) == 0 {
		return nil
	}
	if err := s.persist(written, revision); err != nil {
		for _, r := range group {
			r.revision, r.err = 0, err
		}
		return err
	}
	s.publish(commits)
	return nil
}

func (s *Store) check(txn store.Txn, written map[string]store.Entry) error {
	for key, revision := range txn.If {
		if s.revisionOf(key, written) != revision {
			return store.ErrConflict
		}
	}
	return nil
}

func (s *Store) revisionOf(key string, written map[string]store.Entry) store.Revision {
	entry, ok := written[key]
	switch {
	case !ok:
		return s.entries[key].Revision
	case entry.Value == nil:
		return 0
	default:
		return entry.Revision
	}
}

func (s *Store) publish(commits []store.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, commit := range commits {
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
}
