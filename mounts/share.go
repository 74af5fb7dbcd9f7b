package mounts

import (
	"context"
	"sync"
	"time"
)

// shared lets concurrent callers share runs of a function. A caller joins only
// a run that has yet to begin, so its answer is never older than its call.
type shared[T any] struct {
	run func() (T, error)
	// maxWait bounds how long a run waits for the one before it, so that one that is stuck in
	// the kernel does not stop all that follow.
	maxWait time.Duration

	mu      sync.Mutex
	waiting *round[T]
	latest  chan struct{} // the done channel of the newest round
}

type round[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func (s *shared[T]) get(ctx context.Context) (value T, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	r := s.join()
	select {
	case <-r.done:
		return r.value, r.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (s *shared[T]) join() *round[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = &round[T]{done: make(chan struct{})}
		go s.runAfter(s.latest, s.waiting)
		s.latest = s.waiting.done
	}
	return s.waiting
}

func (s *shared[T]) runAfter(previous <-chan struct{}, r *round[T]) {
	if previous != nil {
		select {
		case <-previous:
		case <-time.After(s.maxWait):
		}
	}
	s.mu.Lock()
	s.waiting = nil
	s.mu.Unlock()
	r.value, r.err = s.run()
	close(r.done)
}
