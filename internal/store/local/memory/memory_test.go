package memory_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/memory"
	"github.com/belay-storage/belay/internal/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return memory.New() })
}

// gated is a store whose disk waits until release is closed, and refuses the key
// "new" unless it has promised room.
type gated struct {
	*memory.Store
	release chan struct{}
	room    int
	broken  bool
	syncs   int
	disk    map[string]store.Entry
}

func newGated(room int) *gated {
	g := &gated{release: make(chan struct{}), room: room, disk: map[string]store.Entry{}}
	g.Store = memory.Restore(nil, 0, g)
	return g
}

func (g *gated) Room() int { return g.room }

func (g *gated) Persist(entries map[string]store.Entry, _ model.Revision, promised bool) error {
	<-g.release
	if _, ok := entries["new"]; ok && !promised || g.broken {
		return store.ErrRefused
	}
	g.syncs++
	maps.Copy(g.disk, entries)
	return nil
}

// roomy returns a store whose disk has made its promise, and is gated again.
func roomy(t *testing.T) *gated {
	g := newGated(1 << 20)
	close(g.release)
	if err := <-g.create(t.Context(), "first"); err != nil {
		t.Fatal(err)
	}
	g.release, g.syncs = make(chan struct{}), 0
	return g
}

// create starts a commit that makes a key, and returns once it is blocked.
func (g *gated) create(ctx context.Context, key string) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := g.Commit(ctx, store.Txn{If: map[string]model.Revision{key: 0}, Put: map[string][]byte{key: {}}})
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestCommitsThatWaitShareOneSyncAndShowOnlyAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := roomy(t), t.Context()
		a, b, c, again := g.create(ctx, "a"), g.create(ctx, "b"), g.create(ctx, "c"), g.create(ctx, "c")
		brief, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		var listErr error
		var readers sync.WaitGroup
		readers.Go(func() { _, _, listErr = g.List(brief, "") })
		readers.Go(func() {
			_ = g.Watch(brief, store.Watch{}, func(batch store.Batch) { t.Errorf("a watch shows %v too soon", batch) })
		})
		if entries, _, err := g.List(brief, "first"); len(entries) != 1 {
			t.Errorf("a durable key waits behind others: %v", err)
		}
		if entry, err := g.Get(brief, "b"); err == nil {
			t.Errorf("%v shows before it is durable", entry)
		}
		if readers.Wait(); listErr == nil || len(a)+len(b)+len(c) > 0 {
			t.Error("a list or a commit returned before the sync")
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

func TestDraftsShareTheSyncOfTheCommitThatCausedThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := roomy(t)
		close(g.release)
		var drafts *memory.Drafts
		drafts = g.Drafts(func() {
			ctx, ok := drafts.Draft(t.Context())
			if batch, _ := drafts.Next(); !ok || len(batch.Entries) != 2 || g.syncs > 0 {
				t.Errorf("before the sync the planners hear %v, and may draft: %v", batch, ok)
			}
			if _, err := g.Commit(ctx, store.Txn{Put: map[string][]byte{"effect": {}}}); err != nil || drafts.Barrier() == nil {
				t.Errorf("the draft is not waiting for a barrier: %v", err)
			}
		})
		if err := <-g.create(t.Context(), "cause"); err != nil || g.syncs != 1 || len(g.disk) != 3 || drafts.Barrier() != nil {
			t.Errorf("%d syncs wrote %v, %v", g.syncs, g.disk, err)
		}
	})
}

func TestFailedSyncIsUnknownAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := roomy(t), t.Context()
		close(g.release)
		g.broken = true
		if err := <-g.create(ctx, "a"); err == nil || errors.Is(err, store.ErrRefused) {
			t.Errorf("a commit that will yet be written gives %v", err)
		}
		if _, ok := g.Drafts(func() {}).Draft(ctx); ok {
			t.Error("planners may run ahead of a failing disk")
		}
		if err := <-g.create(ctx, "b"); !errors.Is(err, store.ErrRefused) {
			t.Errorf("the next commit gives %v", err)
		}
		g.broken = false
		if err := g.Close(); err != nil || g.disk["a"].Value == nil || g.disk["b"].Value != nil {
			t.Errorf("the disk has %v, %v", g.disk, err)
		}
	})
}

func TestRefusedCommitDoesNotFailItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := newGated(0), t.Context()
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
		g := newGated(0)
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
	if err := s.Watch(t.Context(), store.Watch{}, func(store.Batch) { _ = s.Close() }); err == nil {
		t.Error("the watch ended without an error")
	}
	_ = s.Close()
	if _, err := s.Commit(t.Context(), store.Txn{Put: map[string][]byte{"a": {}}}); !errors.Is(err, store.ErrRefused) {
		t.Error(err)
	}
}
