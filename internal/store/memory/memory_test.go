package memory_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/belay-storage/belay/internal/store"
	"github.com/belay-storage/belay/internal/store/memory"
	"github.com/belay-storage/belay/internal/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return memory.New() })
}

// gated is a store whose disk waits until release is closed, and refuses the key "new".
type gated struct {
	*memory.Store
	release chan struct{}
	syncs   int
}

func newGated() *gated {
	g := &gated{release: make(chan struct{})}
	g.Store = memory.Restore(nil, 0, func(entries map[string]store.Entry, _ store.Revision) error {
		<-g.release
		if _, ok := entries["new"]; ok {
			return store.ErrRefused
		}
		g.syncs++
		return nil
	})
	return g
}

// create starts a commit that makes a key, and returns once it is blocked.
func (g *gated) create(ctx context.Context, key string) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := g.Commit(ctx, store.Txn{If: map[string]store.Revision{key: 0}, Put: map[string][]byte{key: {}}})
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestCommitsThatWaitShareOneSyncAndShowOnlyAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := newGated(), t.Context()
		a, b, c, again := g.create(ctx, "a"), g.create(ctx, "b"), g.create(ctx, "c"), g.create(ctx, "c")
		if entries, _, _ := g.List(ctx, ""); len(entries) > 0 {
			t.Errorf("%v shows before it is durable", entries)
		}
		close(g.release)
		if err := errors.Join(<-a, <-b, <-c); err != nil || g.syncs != 2 {
			t.Errorf("%d syncs, %v; want 2", g.syncs, err)
		}
		if err := <-again; !errors.Is(err, store.ErrConflict) {
			t.Errorf("the second commit of one key in a group: %v", err)
		}
	})
}

func TestRefusedCommitDoesNotFailItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := newGated(), t.Context()
		a, refused, b := g.create(ctx, "a"), g.create(ctx, "new"), g.create(ctx, "b")
		close(g.release)
		if err := errors.Join(<-a, <-b); err != nil || !errors.Is(<-refused, store.ErrRefused) {
			t.Error("want only the refused commit to fail:", err)
		}
		if entries, _, _ := g.List(ctx, ""); len(entries) != 2 {
			t.Errorf("the store holds %v", entries)
		}
	})
}

func TestCommitCancelledInTheQueueNeverLands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGated()
		ctx, cancel := context.WithCancel(t.Context())
		a, cancelled := g.create(t.Context(), "a"), g.create(ctx, "cancelled")
		cancel()
		if err := <-cancelled; !errors.Is(err, store.ErrRefused) {
			t.Error(err)
		}
		close(g.release)
		if err := errors.Join(<-a, <-g.create(t.Context(), "cancelled")); err != nil {
			t.Error(err)
		}
	})
}

func TestCloseEndsWatchesAndRefusesCommits(t *testing.T) {
	s := memory.New()
	if err := s.Watch(t.Context(), store.Watch{}, func(store.Batch) { s.Close() }); err == nil {
		t.Error("the watch ended without an error")
	}
	s.Close()
	if _, err := s.Commit(t.Context(), store.Txn{Put: map[string][]byte{"a": {}}}); !errors.Is(err, store.ErrRefused) {
		t.Error(err)
	}
}
