package daemon

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// drafter is the store of a single host, on disk or not.
type drafter interface {
	Drafts(committed func()) *memory.Drafts
}

// follow feeds the store to the node and the controller. The node hears it
// first, and if it is ahead of the store, the controller starts in a new epoch.
func (d *Daemon) follow(ctx context.Context) error {
	if d.member != nil {
		return d.member.follow(ctx)
	}
	entries, revision, err := d.store.List(ctx, model.NodePrefix(d.identity.Node))
	if err != nil {
		return err
	}
	var behind bool
	d.loop.Do(func() {
		d.hearAsNode(store.Batch{Reset: true, Revision: revision, Entries: entries})
		behind = d.node.Behind()
	})
	if last := d.readSeen(); behind || last.Store == d.identity.Store && last.Revision > revision {
		d.news = append(d.news, "the store is older than what this root has done, as after a restore from a backup")
		if err := cluster.NewEpoch(ctx, d.store, randomID()); err != nil {
			return err
		}
	}
	if !d.passive() {
		_ = d.saveRevision() // on a full disk, the next start takes the store for restored again
	}
	d.listVolumes(ctx)
	if d.config.Mode == Serve {
		d.background.Go(func() { d.every(seenEvery, func() { _ = d.saveRevision() }) })
		d.background.Go(func() { d.startController(revision) })
	} else {
		d.startController(revision)
	}
	return nil
}

// saveRevision notes how far a single host's store has come. A restore then shows
// even when nothing is mounted, and so the journal is empty.
func (d *Daemon) saveRevision() error {
	if d.member != nil {
		return nil
	}
	_, revision, err := d.store.List(context.Background(), model.ClusterKey)
	if err != nil || revision == d.savedRevision {
		return err
	}
	now := seen{Format: seenFormat, Store: d.identity.Store, Revision: revision}
	if d.readSeen() != now {
		if err := root.WriteFile(filepath.Join(d.path, seenFile), model.Encode(now)); err != nil {
			return err
		}
	}
	d.savedRevision = revision
	return nil
}

// startController loads the whole store, which the node has heard up to a revision.
func (d *Daemon) startController(known model.Revision) {
	drafts := d.store.(drafter).Drafts(func() { d.loop.Do(func() {}) })
	batch, _ := drafts.Next()
	first := batch
	first.Entries = slices.Clone(batch.Entries)
	controller := d.newController(controller.Config{Store: d.store, Resign: d.stop}, first)
	d.loop.Do(func() {
		d.controller = d.begin(controller)
		d.passOn(batch, known)
		d.loop.RunAhead(planners{drafts, d})
	})
}

// planners is an engine.Drafts.
type planners struct {
	*memory.Drafts
	daemon *Daemon
}

func (p planners) Deliver() {
	if batch, ok := p.Next(); ok {
		p.daemon.controller.Hear(batch)
		p.daemon.passOn(batch, p.daemon.heard)
	}
}

// passOn gives a batch of the whole store to the requests that wait and, unless
// it is known, to the node.
func (d *Daemon) passOn(batch store.Batch, known model.Revision) {
	d.announce(batch)
	if d.heard = batch.Revision; batch.Revision > known {
		prefix := model.NodePrefix(d.identity.Node)
		batch.Entries = slices.DeleteFunc(slices.Clone(batch.Entries), func(entry store.Entry) bool {
			return !strings.HasPrefix(entry.Key, prefix)
		})
		d.hearAsNode(batch)
	}
}

// flushJournal writes the results that a stopped engine has left in memory. They
// may rest on drafts, for which an empty commit waits.
func (d *Daemon) flushJournal() error {
	ctx := context.Background()
	if d.member == nil {
		if _, err := d.store.Commit(ctx, store.Txn{}); err != nil {
			return err
		}
	}
	return d.node.Flush().Run(ctx)
}
