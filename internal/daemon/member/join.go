package member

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
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/store/local/bolt"
)

var (
	errRestored = errors.New("the store is older than what a node has already done, as after a restore from a backup; " +
		"nothing changes until you run: belay cluster restored")
	errEmpty = errors.New("the store is empty, though this node has used it; mounts stay as they are; " +
		"restore it from a backup or, to go on with an empty one, run: belay cluster restored")
)

// joinRefused is a cluster that this root cannot join, however long it waits.
type joinRefused struct{ error }

// join makes sure that the store is this root's cluster's, and no older than
// what the node has heard from it.
func (m *Member) join(ctx context.Context) error {
	if err := m.awaitEarlierLease(); err != nil {
		return err
	}
	shared := m.client.Store()
	found, err := cluster.Identify(ctx, shared)
	if err != nil {
		return err
	}
	own, err := m.ownStore(ctx)
	if err != nil {
		return joinRefused{err}
	}
	switch id := m.Identity; {
	case found == nil && own == nil && id.Store != "":
		return errEmpty
	case found == nil && len(own) > 0, found != nil && found.Importer == id.Root:
		err = cluster.Import(ctx, m.keyring.ForUse(shared), own, id.Cluster, local.RandomID(), id.Root)
	case found == nil:
		err = cluster.Found(ctx, shared, cmp.Or(id.Cluster, local.RandomID()), local.RandomID())
	}
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return err
	}
	if err := m.recognise(ctx); err != nil {
		return err
	}
	if err := m.retireOwnStore(); err != nil {
		return err
	}
	err = cluster.Join(ctx, shared, m.Identity.Node, m.Identity.Root, time.Now())
	if refusal := new(api.Error); errors.As(err, &refusal) {
		return joinRefused{err}
	} else if err != nil {
		return err
	}
	if err := m.checkAge(ctx); err != nil {
		return err
	}
	if err := m.announceVersion(ctx, false); err != nil {
		return err
	}
	if !m.serving {
		// A command may end before its session has got round to this.
		_ = m.keyring.Share(ctx, shared) // the session repeats it, and reports a failure
	}
	return nil
}

// recognise takes on the store's identity, if it is that of this root's cluster.
func (m *Member) recognise(ctx context.Context) error {
	found, err := m.identify(ctx)
	if err != nil {
		return err
	}
	if found == nil {
		return errEmpty
	}
	own, err := m.ownStore(ctx)
	if err != nil {
		return err
	}
	id := m.Identity
	joined := own == nil && id.Store != ""
	switch {
	case found.Importer != "":
		return errors.New("another node is still copying its store into the cluster's; start belay there if it was interrupted")
	case found.Name == id.Cluster || id.Cluster == "":
	case joined:
		return fmt.Errorf("the store is cluster %s's, and this node belongs to %s; mounts stay as they are; check --etcd and --etcd-prefix", found.Name, id.Cluster)
	case own == nil || m.wantedCluster != "":
		return joinRefused{fmt.Errorf("the store is cluster %s's, not %s's; check --cluster, --etcd and --etcd-prefix", found.Name, id.Cluster)}
	}
	if len(own) > 0 && !m.holdsNode(ctx) {
		return joinRefused{fmt.Errorf("%s has objects or volumes of its own, and the cluster exists already; "+
			"only the first node can bring them along, so destroy them or join with a new --root", m.Path)}
	}
	m.Loop.Do(func() {
		m.Identity.Cluster, m.Identity.Etcd, m.epoch = found.Name, m.Etcd, found.Epoch
		if m.Identity.Store != found.Store {
			m.UseStore(found.Store)
		}
	})
	if err := m.SaveIdentity(); err != nil || !found.Paused {
		return err
	}
	return errRestored
}

// holdsNode reports whether the cluster has this root's node, as it does once
// the root's own store has been copied into it.
func (m *Member) holdsNode(ctx context.Context) bool {
	node, _, err := store.Read[model.Node](ctx, m.client.Store(), model.NodeKey(m.Identity.Node))
	return err == nil && node != nil && node.Root == m.Identity.Root
}

// ownStore returns what the root stored as a single host. That is nil if it
// never was one, and empty if it has nothing to bring along.
func (m *Member) ownStore(ctx context.Context) ([]store.Entry, error) {
	s, opened, err := bolt.Open(filepath.Join(m.Path, layout.Store), true)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if opened.Missing {
		return nil, nil
	}
	found, err := cluster.Identify(ctx, s)
	if err != nil {
		return nil, err
	}
	if opened.Damage != "" || found != nil && found.Store != m.Identity.Store && !slices.Contains(m.Identity.FormerStores, found.Store) {
		return nil, fmt.Errorf("%s is damaged or another root's; move it away", filepath.Join(m.Path, layout.Store))
	}
	entries, _, err := s.List(ctx, "")
	if err != nil {
		return nil, err
	}
	points, err := points.Points(m.Path)
	if bare := len(entries) <= 2; bare && len(points) == 0 { // nothing but the cluster and the node
		return []store.Entry{}, err
	}
	return entries, err
}

func (m *Member) retireOwnStore() error {
	path := filepath.Join(m.Path, layout.Store)
	if _, err := os.Lstat(path); err != nil {
		return nil
	}
	kept, err := bolt.SetAside(path, "joined")
	if err == nil {
		m.Log.Info("this root now uses the cluster's store; its own is no longer read", "kept", kept)
		m.EraseSetAside()
	}
	return err
}
