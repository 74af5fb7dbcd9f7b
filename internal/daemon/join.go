package daemon

import (
	"cmp"
	"context"
	"encoding/json"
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
	"github.com/belay-storage/belay/internal/store/local/bolt"
)

var (
	errRestored = errors.New("the store is older than what a node has already done, as after a restore from a backup; " +
		"nothing changes until you run: belay cluster restored")
	errEmpty = errors.New("the store is empty, though this node has used it; mounts stay as they are; " +
		"restore it from a backup or, to go on with an empty one, run: belay cluster restored")
)

// refusedEntry is a cluster that this root cannot join, however long it waits.
type refusedEntry struct{ error }

// join makes sure that the store is this root's cluster's, and no older than
// what the node has heard from it.
func (m *member) join(ctx context.Context) error {
	if err := m.outwaitEarlierBoot(); err != nil {
		return err
	}
	shared := m.client.Store()
	found, err := cluster.Identify(ctx, shared)
	if err != nil {
		return err
	}
	own, err := m.ownStore(ctx)
	if err != nil {
		return refusedEntry{err}
	}
	switch id := m.identity; {
	case found == nil && own == nil && id.Store != "":
		return errEmpty
	case found == nil && len(own) > 0, found != nil && found.Importer == id.Root:
		err = cluster.Import(ctx, m.keyring.ForUse(shared), own, id.Cluster, randomID(), id.Root)
	case found == nil:
		err = cluster.Found(ctx, shared, cmp.Or(id.Cluster, randomID()), randomID())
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
	err = cluster.Join(ctx, shared, m.identity.Node, m.identity.Root, time.Now())
	if refusal := new(api.Error); errors.As(err, &refusal) {
		return refusedEntry{err}
	} else if err != nil {
		return err
	}
	if err := m.checkAge(ctx); err != nil {
		return err
	}
	if err := m.announceVersion(ctx, false); err != nil {
		return err
	}
	if m.config.Mode == Once {
		// A command may end before its session has got round to this.
		_ = m.keyring.Share(ctx, shared) // the session repeats it, and reports a failure
	}
	return nil
}

// recognise takes on the store's identity, if it is that of this root's cluster.
func (m *member) recognise(ctx context.Context) error {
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
	id := m.identity
	joined := own == nil && id.Store != ""
	switch {
	case found.Importer != "":
		return errors.New("another node is still copying its store into the cluster's; start belay there if it was interrupted")
	case found.Name == id.Cluster || id.Cluster == "":
	case joined:
		return fmt.Errorf("the store is cluster %s's, and this node belongs to %s; mounts stay as they are; check --etcd and --etcd-prefix", found.Name, id.Cluster)
	case own == nil || m.config.Cluster != "":
		return refusedEntry{fmt.Errorf("the store is cluster %s's, not %s's; check --cluster, --etcd and --etcd-prefix", found.Name, id.Cluster)}
	}
	if len(own) > 0 && !m.holdsNode(ctx) {
		return refusedEntry{fmt.Errorf("%s has objects or volumes of its own, and the cluster exists already; "+
			"only the first node can bring them along, so destroy them or join with a new --root", m.path)}
	}
	m.loop.Do(func() {
		if m.identity.Cluster, m.identity.Etcd, m.epoch = found.Name, m.etcd, found.Epoch; m.identity.Store != found.Store {
			m.useStore(found.Store)
		}
	})
	if err := m.saveIdentity(); err != nil || !found.Paused {
		return err
	}
	return errRestored
}

// holdsNode reports whether the cluster has this root's node, as it does once
// the root's own store has been copied into it.
func (m *member) holdsNode(ctx context.Context) bool {
	node, _, err := store.Read[model.Node](ctx, m.client.Store(), model.NodeKey(m.identity.Node))
	return err == nil && node != nil && node.Root == m.identity.Root
}

// ownStore returns what the root stored as a single host. That is nil if it
// never was one, and empty if it has nothing to bring along.
func (m *member) ownStore(ctx context.Context) ([]store.Entry, error) {
	s, opened, err := bolt.Open(filepath.Join(m.path, layout.Store), true)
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
	if opened.Damage != "" || found != nil && found.Store != m.identity.Store && !slices.Contains(m.identity.FormerStores, found.Store) {
		return nil, fmt.Errorf("%s is damaged or another root's; move it away", filepath.Join(m.path, layout.Store))
	}
	entries, _, err := s.List(ctx, "")
	if err != nil {
		return nil, err
	}
	points, err := points.Points(m.path)
	if bare := len(entries) <= 2; bare && len(points) == 0 { // nothing but the cluster and the node
		return []store.Entry{}, err
	}
	return entries, err
}

func (m *member) retireOwnStore() error {
	path := filepath.Join(m.path, layout.Store)
	if _, err := os.Lstat(path); err != nil {
		return nil
	}
	kept, err := bolt.SetAside(path, "joined")
	if err == nil {
		m.config.Log.Info("this root now uses the cluster's store; its own is no longer read", "kept", kept)
		m.eraseSetAside()
	}
	return err
}

// seenFile remembers how far the node has heard the store. It catches a restore
// that the journal cannot, because the records that it would show in are gone.
const (
	seenFile   = "seen.json"
	seenFormat = 1
	seenEvery  = time.Second
)

type seen struct {
	Format   int            `json:"format"`
	Store    string         `json:"store"`
	Revision model.Revision `json:"revision"`
	// OtherDefault is set if claims that name no class were not of class dir.
	OtherDefault bool `json:"otherDefault,omitempty"`
}

func (d *Daemon) readSeen() (s seen) {
	data, _ := os.ReadFile(filepath.Join(d.path, seenFile))
	if json.Unmarshal(data, &s) != nil || s.Format != seenFormat {
		return seen{Format: seenFormat}
	}
	return s
}

// see runs in the loop.
func (m *member) see(revision model.Revision) { m.seen.Revision = max(m.seen.Revision, revision) }

// saveSeen writes the file if it is out of date.
func (m *member) saveSeen() error {
	m.savingSeen.Lock()
	defer m.savingSeen.Unlock()
	var now seen
	m.loop.Do(func() { now = m.seen })
	if now == m.savedSeen {
		return nil
	}
	err := root.WriteFile(filepath.Join(m.path, seenFile), model.Encode(now))
	if err == nil {
		m.savedSeen = now
	}
	return err
}

func (m *member) checkAge(ctx context.Context) error {
	shared := m.client.Store()
	node, _, err := store.Read[model.Node](ctx, shared, model.NodeKey(m.identity.Node))
	if err != nil {
		return err
	}
	classes, revision, err := shared.List(ctx, model.Prefix(api.KindClass, ""))
	if err != nil {
		return err
	}
	now := seen{Format: seenFormat, Store: m.identity.Store, Revision: revision}
	for _, entry := range classes {
		class, err := store.Decode[api.Class](entry)
		now.OtherDefault = now.OtherDefault || err != nil || class.Spec.Default
	}
	var behind bool
	m.loop.Do(func() {
		if behind = m.seen.Store == now.Store && m.seen.Revision > revision && (node == nil || !node.Reporting()); !behind {
			m.seen = now
		}
	})
	if behind {
		return m.pause(ctx)
	}
	if err := m.saveSeen(); err != nil {
		m.config.Log.Warn("how far the store has been heard cannot be saved", "error", err)
	}
	return nil
}

// pause keeps the controller, too, from acting on a store that was restored.
func (m *member) pause(ctx context.Context) error {
	return cmp.Or(cluster.Pause(ctx, m.client.Store(), m.epoch), errRestored)
}

// Restored begins a new epoch, in a new store if the old one is gone.
func (m *member) Restored(ctx context.Context) error {
	var id root.Identity
	m.loop.Do(func() { id = m.identity })
	shared := m.client.Store()
	found, err := cluster.Identify(ctx, shared)
	switch {
	case err != nil:
	case found == nil && id.Cluster != "":
		err = cluster.Found(ctx, shared, id.Cluster, randomID())
	case found == nil || found.Name != id.Cluster:
		err = &api.Error{Code: api.CodeConflict, Message: "the store is not that of this node's cluster; check --etcd and --etcd-prefix"}
	}
	if err == nil {
		err = cluster.NewEpoch(ctx, shared, randomID())
	}
	select {
	case m.again <- struct{}{}:
	default:
	}
	return err
}
