package member

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// guard is the cluster's store as the node and the API see it. While the store is
// out of reach, or has not passed a session's checks, they get the reason at once.
type guard struct {
	store.Store
	// known closes once the first session has worked or failed.
	known  chan struct{}
	once   sync.Once
	access atomic.Pointer[access]
}

// access says why reads and writes are refused, if they are.
type access struct{ reads, writes error }

func newGuard(s store.Store) *guard { return &guard{Store: s, known: make(chan struct{})} }

func (g *guard) set(now access) {
	g.access.Store(&now)
	g.once.Do(func() { close(g.known) })
}

// await returns the present access, once there has been a first session.
func (g *guard) await(ctx context.Context) access {
	select {
	case <-g.known:
		return *g.access.Load()
	case <-ctx.Done():
		return access{ctx.Err(), ctx.Err()}
	}
}

func (g *guard) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := g.await(ctx).reads; err != nil {
		return store.Entry{}, err
	}
	return g.Store.Get(ctx, key)
}

func (g *guard) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	if err := g.await(ctx).reads; err != nil {
		return nil, 0, err
	}
	return g.Store.List(ctx, prefix)
}

func (g *guard) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if err := g.await(ctx).writes; err != nil {
		return 0, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	return g.Store.Commit(ctx, txn)
}
