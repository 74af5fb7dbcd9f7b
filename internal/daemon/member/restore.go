package member

import (
	"cmp"
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/local"
)

// see notes how far the node has heard the store. It runs in the loop.
func (m *Member) see(revision model.Revision) { m.seen.Revision = max(m.seen.Revision, revision) }

// saveSeen writes the file if it is out of date.
func (m *Member) saveSeen() error {
	m.savingSeen.Lock()
	defer m.savingSeen.Unlock()
	var now local.Seen
	m.Loop.Do(func() { now = m.seen })
	if now == m.savedSeen {
		return nil
	}
	err := m.SaveSeen(now)
	if err == nil {
		m.savedSeen = now
	}
	return err
}

// checkAge pauses the cluster if its store is older than what this node has heard.
func (m *Member) checkAge(ctx context.Context) error {
	shared := m.client.Store()
	node, _, err := store.Read[model.Node](ctx, shared, model.NodeKey(m.Identity.Node))
	if err != nil {
		return err
	}
	classes, revision, err := shared.List(ctx, model.Prefix(api.KindClass, ""))
	if err != nil {
		return err
	}
	now := local.Seen{StoreFormat: int(m.format.Load()), Store: m.Identity.Store, Revision: revision}
	for _, entry := range classes {
		class, err := store.Decode[api.Class](entry)
		now.OtherDefault = now.OtherDefault || err != nil || class.Spec.Default
	}
	var restored bool
	m.Loop.Do(func() {
		restored = m.seen.Store == now.Store && m.seen.Revision > revision && (node == nil || !node.Reporting())
		if !restored {
			m.seen = now
		}
	})
	if restored {
		return m.pause(ctx)
	}
	if err := m.saveSeen(); err != nil {
		m.Log.Warn("how far the store has been heard cannot be saved", "error", err)
	}
	return nil
}

// pause keeps the controller, too, from acting on a store that was restored.
func (m *Member) pause(ctx context.Context) error {
	return cmp.Or(cluster.Pause(ctx, m.client.Store(), m.epoch), errRestored)
}

// Restored begins a new epoch, in a new store if the old one is gone.
func (m *Member) Restored(ctx context.Context) error {
	var id root.Identity
	m.Loop.Do(func() { id = m.Identity })
	shared := m.client.Store()
	found, err := cluster.Identify(ctx, shared)
	switch {
	case err != nil:
	case found == nil && id.Cluster != "":
		err = cluster.Found(ctx, shared, id.Cluster, local.RandomID())
	case found == nil || found.Name != id.Cluster:
		err = &api.Error{Code: api.CodeConflict, Message: "the store is not that of this node's cluster; check --etcd and --etcd-prefix"}
	}
	if err == nil {
		err = cluster.NewEpoch(ctx, shared, local.RandomID())
	}
	m.again.send()
	return err
}
