package solo

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// drafter is the store of a single host, on disk or not.
type drafter interface {
	Drafts(committed func()) *memory.Drafts
}

// Read gives the planners the store as it is now.
func (s *Solo) Read(ctx context.Context) error { return s.Start(ctx) }

// Start feeds the store to the planners, and returns once they have all of it.
func (s *Solo) Start(ctx context.Context) error {
	revision, err := s.startNode(ctx)
	if err != nil {
		return err
	}
	s.listVolumes(ctx)
	s.startController(revision)
	return nil
}

// Serve is Start without the wait for the controller, or for the list of the pool.
func (s *Solo) Serve(ctx context.Context) error {
	revision, err := s.startNode(ctx)
	if err != nil {
		return err
	}
	s.Loop.Do(s.Node.List)
	s.Go(func() { s.Every(local.SeenEvery, func() { _ = s.saveRevision() }) })
	s.Go(func() { s.startController(revision) })
	return nil
}

// startNode lets the node hear the store before the controller does. If the node
// has done more than the store knows of, the controller starts in a new epoch.
func (s *Solo) startNode(ctx context.Context) (model.Revision, error) {
	entries, revision, err := s.Store.List(ctx, model.NodePrefix(s.Identity.Node))
	if err != nil {
		return 0, err
	}
	var restored bool
	s.Loop.Do(func() {
		s.HearAsNode(store.Batch{Reset: true, Revision: revision, Entries: entries})
		restored = s.Node.StoreIsOlder()
	})
	if last := s.ReadSeen(); restored || last.Store == s.Identity.Store && last.Revision > revision {
		s.Findings = append(s.Findings, "the store is older than what this root has done, as after a restore from a backup")
		if err := cluster.NewEpoch(ctx, s.Store, local.RandomID()); err != nil {
			return 0, err
		}
	}
	if !s.ReadOnly {
		_ = s.saveRevision() // on a full disk, the next start takes the store for restored again
	}
	return revision, nil
}

// AwaitRest returns once the planners have heard every commit, and have nothing to do.
func (s *Solo) AwaitRest(ctx context.Context) {
	for last := model.Revision(-1); ctx.Err() == nil; {
		_, revision, err := s.Store.List(ctx, model.ClusterKey)
		if err != nil || revision == last {
			return
		}
		last = revision
		s.Loop.Await(ctx, func() bool { return s.heard >= revision && s.Loop.Engine().Settled() })
	}
}

// saveRevision notes how far the store has come.
func (s *Solo) saveRevision() error {
	_, revision, err := s.Store.List(context.Background(), model.ClusterKey)
	if err != nil || revision == s.savedRevision {
		return err
	}
	now := local.Seen{StoreFormat: model.Format, Store: s.Identity.Store, Revision: revision}
	if s.ReadSeen() != now {
		if err := s.SaveSeen(now); err != nil {
			return err
		}
	}
	s.savedRevision = revision
	return nil
}

// startController loads the whole store, which the node has heard up to a revision.
func (s *Solo) startController(known model.Revision) {
	drafts := s.Store.(drafter).Drafts(func() { s.Loop.Do(func() {}) })
	batch, _ := drafts.Next()
	first := batch
	first.Entries = slices.Clone(batch.Entries)
	controller := s.NewController(controller.Config{Store: s.Store, Resign: s.Stop}, first)
	s.Loop.Do(func() {
		s.StartController(controller)
		s.passOn(batch, known)
		s.Loop.RunAhead(planners{drafts, s})
	})
}

// planners is an engine.Drafts.
type planners struct {
	*memory.Drafts
	solo *Solo
}

func (p planners) Deliver() {
	if batch, ok := p.Next(); ok {
		p.solo.Controller.Hear(batch)
		p.solo.passOn(batch, p.solo.heard)
	}
}

// passOn gives a batch of the whole store to the requests that wait and, unless
// it is known, to the node.
func (s *Solo) passOn(batch store.Batch, known model.Revision) {
	s.Wake(batch)
	s.heard = batch.Revision
	if batch.Revision > known {
		prefix := model.NodePrefix(s.Identity.Node)
		batch.Entries = slices.DeleteFunc(slices.Clone(batch.Entries), func(entry store.Entry) bool {
			return !strings.HasPrefix(entry.Key, prefix)
		})
		s.HearAsNode(batch)
	}
}

// Flush saves what a halted daemon has only in memory. The node's last results may
// rest on commits that are not yet synced, and an empty commit waits for those.
func (s *Solo) Flush(ctx context.Context) error {
	if _, err := s.Store.Commit(ctx, store.Txn{}); err != nil {
		return err
	}
	return errors.Join(s.Node.Flush().Run(ctx), s.saveRevision())
}
