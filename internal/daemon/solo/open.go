// Package solo runs a daemon on the root's own store, as a single host.
package solo

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// Solo is a root's own store, and the controller that works on it.
type Solo struct {
	*local.Machine
	// file is nil if the store is only in memory.
	file *bolt.Store
	// savedRevision is what the root remembers as seen.
	savedRevision model.Revision
	// heard is how far the planners have heard the store. It belongs to the loop.
	heard model.Revision
}

// Open makes the root's own store the machine's, once it is sure to be this root's.
func Open(ctx context.Context, machine *local.Machine) (*Solo, error) {
	s := &Solo{Machine: machine}
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Solo) open(ctx context.Context) error {
	id := &s.Identity
	id.Etcd = root.Etcd{}
	found, err := s.loadStore(ctx)
	if err != nil {
		return err
	}
	if found != nil && id.Root == "" {
		if err := s.adoptIdentity(ctx, found); err != nil {
			return err
		}
	}
	if err := s.CompleteIdentity(); err != nil {
		return err
	}
	if err := s.recognise(ctx, found); err != nil {
		return err
	}
	if err := s.SaveIdentity(); err != nil {
		return err
	}
	// No other node shares this store, so its upgrade waits for nobody.
	if err := cluster.Raise(ctx, s.Store, nil); err != nil {
		return err
	}
	if err := cluster.Join(ctx, s.Store, id.Node, id.Root, time.Now()); err != nil {
		return err
	}
	s.wipeStore()
	return nil
}

// recognise deals with a store that is missing, put back, or another root's.
func (s *Solo) recognise(ctx context.Context, found *model.Cluster) error {
	id := &s.Identity
	switch {
	case found == nil:
		if _, err := os.Lstat(filepath.Join(s.Path, layout.Journal)); id.Store != "" && err != nil && !s.hasPoints() {
			id.Store = "" // the root's first command was cut short
		}
		if id.Store != "" && len(s.Findings) == 0 {
			s.Findings = append(s.Findings, "the store is missing")
		}
		return s.foundStore(ctx)
	case found.Store == id.Store:
		return nil
	case slices.Contains(id.FormerStores, found.Store):
		// It knows nothing of what was done while it was away.
		s.UseStore(found.Store)
		return cluster.NewEpoch(ctx, s.Store, local.RandomID())
	default:
		return s.replaceForeignStore(ctx, found)
	}
}

// Close closes the store's file.
func (s *Solo) Close() error {
	file := s.file
	if file == nil {
		return nil
	}
	s.file = nil
	return file.Close()
}

func (s *Solo) hasPoints() bool {
	points, _ := points.Points(s.Path)
	return len(points) > 0
}

// loadStore returns the identity of the store on disk, if that has one. A
// daemon that only reads gets a copy in memory, which it may change as it likes.
func (s *Solo) loadStore(ctx context.Context) (*model.Cluster, error) {
	if s.Root == nil {
		s.Store = memory.New()
		return nil, nil
	}
	file, opened, err := bolt.Open(filepath.Join(s.Path, layout.Store), s.ReadOnly)
	if err != nil {
		return nil, err
	}
	if opened.Damage != "" {
		s.Findings = append(s.Findings, opened.Damage)
	}
	if !s.ReadOnly {
		s.Store, s.file = file, file
		return cluster.Identify(ctx, file)
	}
	defer file.Close()
	entries, revision, err := file.List(ctx, "")
	if err != nil {
		return nil, err
	}
	s.Store = memory.Restore(entries, revision, nil)
	return cluster.Identify(ctx, s.Store)
}

// adoptIdentity recovers a lost root.json from the store beside it.
func (s *Solo) adoptIdentity(ctx context.Context, found *model.Cluster) error {
	entries, _, err := s.Store.List(ctx, model.NodesPrefix)
	i := slices.IndexFunc(entries, func(entry store.Entry) bool { return model.Parse(entry.Key).Kind == api.KindNode })
	if err != nil || i < 0 {
		return err
	}
	self, err := store.Decode[model.Node](entries[i])
	if id := &s.Identity; err == nil && cmp.Or(id.Node, self.Name) == self.Name && cmp.Or(id.Cluster, found.Name) == found.Name {
		id.Node, id.Root, id.Cluster, id.Store = self.Name, self.Root, found.Name, found.Store
	}
	return err
}

// foundStore records a new store's identity in the root first, so that a crash
// cannot leave a store which the root would take for another's.
func (s *Solo) foundStore(ctx context.Context) error {
	s.UseStore(local.RandomID())
	if err := s.SaveIdentity(); err != nil {
		return err
	}
	if len(s.Identity.FormerStores) > 0 {
		return cluster.Refound(ctx, s.Store, s.Identity.Cluster, s.Identity.Store)
	}
	return cluster.Found(ctx, s.Store, s.Identity.Cluster, s.Identity.Store)
}

// replaceForeignStore sets another root's store aside. Acting on it would
// detach and delete that root's volumes.
func (s *Solo) replaceForeignStore(ctx context.Context, found *model.Cluster) error {
	finding := fmt.Sprintf("%s is another root's store, of cluster %s, and is ignored", layout.Store, found.Name)
	s.Store = memory.New()
	if !s.ReadOnly {
		if err := s.Close(); err != nil {
			return err
		}
		kept, err := bolt.SetAside(filepath.Join(s.Path, layout.Store), "foreign")
		if err == nil {
			_, err = s.loadStore(ctx)
		}
		if err != nil {
			return err
		}
		finding += "; it is kept as " + kept
	}
	s.Findings = append(s.Findings, finding)
	return s.foundStore(ctx)
}

// wipeStore overwrites the earlier values of secrets in the root's own store.
func (s *Solo) wipeStore() {
	if s.file == nil {
		return
	}
	if err := s.file.WipeLeftovers(); err != nil {
		s.Log.Warn("the store may still hold earlier values of secrets; check the disk, and restart belay", "error", err)
	}
}
