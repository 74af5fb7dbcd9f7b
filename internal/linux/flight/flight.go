// Package flight asks questions that may never be answered, without piling up
// goroutines behind them.
package flight

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrNoAnswer is a question that has been outstanding for too long.
var ErrNoAnswer = errors.New("no answer")

// Group has at most one question outstanding for each key. Its zero value is ready.
type Group[K comparable, V any] struct {
	mu      sync.Mutex
	flights map[K]*flight[V]
}

type flight[V any] struct {
	began time.Time
	done  chan struct{}
	value V
	err   error
}

// Ask runs work, or joins the run that is outstanding. Patience counts from the
// start of that run, so only the first callers wait for one that is stuck.
func (g *Group[K, V]) Ask(ctx context.Context, key K, patience time.Duration, work func() (V, error)) (none V, _ error) {
	f := g.join(key, work)
	select {
	case <-f.done:
		return f.value, f.err
	case <-time.After(patience - time.Since(f.began)):
		return none, ErrNoAnswer
	case <-ctx.Done():
		return none, ErrNoAnswer
	}
}

func (g *Group[K, V]) join(key K, work func() (V, error)) *flight[V] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if f := g.flights[key]; f != nil {
		return f
	}
	if g.flights == nil {
		g.flights = map[K]*flight[V]{}
	}
	f := &flight[V]{began: time.Now(), done: make(chan struct{})}
	g.flights[key] = f
	go func() {
		f.value, f.err = work()
		g.mu.Lock()
		delete(g.flights, key)
		g.mu.Unlock()
		close(f.done)
	}()
	return f
}
