package daemon

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// gate is the cluster's store as the node and the API see it. While it is shut
// they get the reason at once, and cannot touch a store that was not checked.
type gate struct {
	store.Store
	// tried closes once it is first known whether the gate is open.
	tried chan struct{}
	once  sync.Once
	shut  atomic.Pointer[reasons]
}

type reasons struct{ reads, writes error }

func newGate(s store.Store) *gate { return &gate{Store: s, tried: make(chan struct{})} }

func (g *gate) set(reads, writes error) {
	if reads != nil {
		writes = reads
	}
	g.shut.Store(&reasons{reads, writes})
	g.once.Do(func() { close(g.tried) })
}

func (g *gate) reasons(ctx context.Context) reasons {
	select {
	case <-g.tried:
		return *g.shut.Load()
	case <-ctx.Done():
		return reasons{ctx.Err(), ctx.Err()}
	}
}

func (g *gate) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := g.reasons(ctx).reads; err != nil {
		return store.Entry{}, err
	}
	return g.Store.Get(ctx, key)
}

func (g *gate) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	if err := g.reasons(ctx).reads; err != nil {
		return nil, 0, err
	}
	return g.Store.List(ctx, prefix)
}

func (g *gate) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	if err := g.reasons(ctx).writes; err != nil {
		return 0, fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	return g.Store.Commit(ctx, txn)
}
