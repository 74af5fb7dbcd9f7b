package daemon

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// openStore opens the root's own store, and makes sure that it is this root's.
func (d *Daemon) openStore(ctx context.Context) error {
	if !d.passive() {
		defer d.eraseSetAside()
	}
	if len(d.etcd.Endpoints) > 0 {
		return d.openCluster()
	}
	d.identity.Etcd = root.Etcd{}
	found, err := d.loadStore(ctx)
	if err != nil {
		return err
	}
	id := &d.identity
	if found != nil && id.Root == "" {
		if err := d.adoptIdentity(ctx, found); err != nil {
			return err
		}
	}
	if err := d.completeIdentity(); err != nil {
		return err
	}
	switch {
	case found == nil:
		if _, err := os.Lstat(filepath.Join(d.path, layout.Journal)); id.Store != "" && err != nil && !d.hasPoints() {
			id.Store = "" // the root's first command was cut short
		}
		if id.Store != "" && len(d.news) == 0 {
			d.news = append(d.news, "the store is missing")
		}
		err = d.foundStore(ctx)
	case found.Store == id.Store:
	case slices.Contains(id.FormerStores, found.Store):
		// It knows nothing of what was done while it was away.
		err = cluster.NewEpoch(ctx, d.store, randomID())
		d.useStore(found.Store)
	default:
		err = d.replaceForeignStore(ctx, found)
	}
	if err == nil {
		err = d.saveIdentity()
	}
	if err == nil {
		err = cluster.Raise(ctx, d.store, nil) // no other node shares this store
	}
	if err == nil {
		err = cluster.Join(ctx, d.store, id.Node, id.Root, time.Now())
	}
	if err == nil {
		d.wipeStore()
	}
	return err
}

func (d *Daemon) hasPoints() bool {
	points, _ := points.Points(d.path)
	return len(points) > 0
}

// loadStore returns the identity of the store on disk, if that has one. A
// passive daemon gets a copy in memory, which it may change as it likes.
func (d *Daemon) loadStore(ctx context.Context) (*model.Cluster, error) {
	if d.config.Root == nil {
		d.store = memory.New()
		return nil, nil
	}
	s, opened, err := bolt.Open(filepath.Join(d.path, layout.Store), d.passive())
	if err != nil {
		return nil, err
	}
	if opened.Damage != "" {
		d.news = append(d.news, opened.Damage)
	}
	if d.store = s; !d.passive() {
		d.closers = append(d.closers, s.Close)
		return cluster.Identify(ctx, s)
	}
	defer s.Close()
	entries, revision, err := s.List(ctx, "")
	if err != nil {
		return nil, err
	}
	d.store = memory.Restore(entries, revision, nil)
	return cluster.Identify(ctx, d.store)
}

// adoptIdentity recovers a lost root.json from the store beside it.
func (d *Daemon) adoptIdentity(ctx context.Context, found *model.Cluster) error {
	entries, _, err := d.store.List(ctx, model.NodesPrefix)
	i := slices.IndexFunc(entries, func(entry store.Entry) bool { return model.Parse(entry.Key).Kind == api.KindNode })
	if err != nil || i < 0 {
		return err
	}
	self, err := store.Decode[model.Node](entries[i])
	if id := &d.identity; err == nil && cmp.Or(id.Node, self.Name) == self.Name && cmp.Or(id.Cluster, found.Name) == found.Name {
		id.Node, id.Root, id.Cluster, id.Store = self.Name, self.Root, found.Name, found.Store
	}
	return err
}

// foundStore records a new store's identity in the root first, so that a crash
// cannot leave a store which the root would take for another's.
func (d *Daemon) foundStore(ctx context.Context) error {
	d.useStore(randomID())
	if err := d.saveIdentity(); err != nil {
		return err
	}
	if len(d.identity.FormerStores) > 0 {
		return cluster.Refound(ctx, d.store, d.identity.Cluster, d.identity.Store)
	}
	return cluster.Found(ctx, d.store, d.identity.Cluster, d.identity.Store)
}

func (d *Daemon) useStore(storeID string) {
	id := &d.identity
	if id.Store != "" && !slices.Contains(id.FormerStores, id.Store) {
		id.FormerStores = append(id.FormerStores, id.Store)
	}
	id.Store = storeID
}

// replaceForeignStore sets another root's store aside. Acting on it would
// detach and delete that root's volumes.
func (d *Daemon) replaceForeignStore(ctx context.Context, found *model.Cluster) error {
	news := fmt.Sprintf("%s is another root's store, of cluster %s, and is ignored", layout.Store, found.Name)
	if d.store = memory.New(); !d.passive() {
		if err := d.closers[0](); err != nil {
			return err
		}
		d.closers = nil
		kept, err := bolt.SetAside(filepath.Join(d.path, layout.Store), "foreign")
		if err == nil {
			_, err = d.loadStore(ctx)
		}
		if err != nil {
			return err
		}
		news += "; it is kept as " + kept
	}
	d.news = append(d.news, news)
	return d.foundStore(ctx)
}

// wipeStore overwrites the earlier values of secrets in the root's own store.
func (d *Daemon) wipeStore() {
	s, onDisk := d.store.(*bolt.Store)
	if !onDisk {
		return
	}
	if err := s.WipeLeftovers(); err != nil {
		d.config.Log.Warn("the store may still hold earlier values of secrets; check the disk, and restart belay", "error", err)
	}
}

// eraseSetAside takes the secrets out of the stores that the root has set aside.
func (d *Daemon) eraseSetAside() {
	if err := bolt.EraseSetAside(d.path); err != nil {
		d.config.Log.Warn("a store that was set aside may still hold secrets; delete it", "error", err)
	}
}
