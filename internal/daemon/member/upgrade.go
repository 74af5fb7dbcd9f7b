package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// announceVersion tells the cluster which format this node knows, and its public key.
func (m *Member) announceVersion(ctx context.Context, again bool) error {
	member := model.Member{Format: model.Format, Root: m.Identity.Root, Key: m.publicKey}
	return cluster.Announce(ctx, m.client.Store(), m.Identity.Node, member, again)
}

// identify checks the store's format, and notes how far its upgrade has come.
func (m *Member) identify(ctx context.Context) (*model.Cluster, error) {
	found, err := cluster.Identify(ctx, m.client.Store())
	if err != nil || found == nil {
		return nil, err
	}
	plain, _, err := store.Read[model.PlainSecrets](ctx, m.client.Store(), model.PlainSecretsKey)
	if err != nil {
		return nil, err
	}
	m.format.Store(int64(found.Format))
	m.Loop.Do(func() { m.seen.StoreFormat = found.Format })
	m.plainHistory.Store(plain != nil && plain.InHistory)
	return found, nil
}

// upgrading reports whether the store is known to have an older format than this belay.
func (m *Member) upgrading() bool {
	format := m.format.Load()
	return format != 0 && format < model.Format
}

// watchCluster shares keys with nodes as they join. It ends the session if the
// store becomes too new for this belay.
func (m *Member) watchCluster(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	changed := newSignal()
	var work sync.WaitGroup
	work.Go(func() {
		m.onSignal(ctx, changed, "other nodes cannot be given the keys of secrets", func() error { return m.keyring.Share(ctx, m.client.Store()) })
	})
	end(m.client.Store().Watch(ctx, store.Watch{Prefix: model.ClusterKey, ChangesOnly: true}, func(store.Batch) {
		if _, err := m.identify(ctx); err != nil {
			end(err)
			return
		}
		changed.send()
		m.Service.Changed("")
	}))
	work.Wait()
	return context.Cause(ctx)
}

func (m *Member) versions(ctx context.Context, nodes []store.Entry) ([]cluster.Version, error) {
	// A node announces itself before it enters, so this order never finds a new one unannounced.
	entered, err := m.client.Entered(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.Versions(ctx, m.client.Store(), nodes, entered)
}

// UpgradeWarnings implements apiserver.Cluster.
func (m *Member) UpgradeWarnings() []string {
	if m.plainHistory.Load() {
		return []string{"secrets are sealed, but their earlier values are still in the history of etcd, which others use too; run etcdctl compact and etcdctl defrag"}
	}
	if !m.upgrading() {
		return nil
	}
	nodes, _, err := m.guard.List(m.Ctx, model.NodesPrefix)
	if err != nil {
		return nil
	}
	versions, err := m.versions(m.Ctx, nodes)
	if err != nil {
		return nil
	}
	step := cluster.Awaited(versions, model.Format)
	if step == "" {
		step = "the controller is next, so run belay serve on any node"
	}
	return []string{"secrets are not sealed in etcd, and new features wait, until the cluster's upgrade is complete: " + step}
}

// upgrader is the controller's part in an upgrade, for one leadership.
type upgrader struct {
	*Member
	store   store.Store
	changed signal

	mu    sync.Mutex
	nodes map[string]store.Entry
}

// hear takes a batch of the whole store. It fails if that is too new to be led.
func (u *upgrader) hear(batch store.Batch) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if batch.Reset {
		u.nodes = map[string]store.Entry{}
	}
	for _, entry := range batch.Entries {
		switch kind := model.Parse(entry.Key).Kind; {
		case kind == model.KindCluster:
			if _, err := cluster.Decode(entry); err != nil {
				return err
			}
		case kind == api.KindNode && entry.Value == nil:
			delete(u.nodes, entry.Key)
		case kind == api.KindNode:
			u.nodes[entry.Key] = entry
		case !strings.HasPrefix(entry.Key, model.MembersPrefix):
			continue
		}
		u.changed.send()
	}
	return nil
}

func (u *upgrader) run(ctx context.Context) {
	u.onSignal(ctx, u.changed, "the cluster's upgrade cannot go on", func() error { return u.step(ctx) })
}

func (u *upgrader) step(ctx context.Context) error {
	found, err := cluster.Identify(ctx, u.store)
	if err != nil || found == nil {
		return err
	}
	u.mu.Lock()
	nodes := slices.Collect(maps.Values(u.nodes))
	u.mu.Unlock()
	if len(nodes) == 0 {
		return nil // the store has not been heard yet, since this node is in it
	}
	versions, err := u.versions(ctx, nodes)
	if err != nil {
		return err
	}
	if found.Format < model.Format && cluster.Awaited(versions, model.Format) != "" {
		return nil
	}
	if found.Format < model.Format || found.Relisting {
		// That changes every node, so there will be another step.
		return u.raise(ctx, found)
	}
	for _, version := range versions {
		if err := u.keepOut(ctx, version); err != nil {
			return fmt.Errorf("node %s: %w", version.Name, err)
		}
	}
	return u.sealPlainSecrets(ctx, u.store)
}

func (u *upgrader) raise(ctx context.Context, from *model.Cluster) error {
	with := map[string][]byte{}
	if !from.Allows(model.SealedSecrets) {
		with[model.PlainSecretsKey] = model.Encode(model.PlainSecrets{})
	}
	if err := cluster.Raise(ctx, u.store, with); err != nil {
		return err
	}
	u.Log.Info("every node is upgraded; an older belay can no longer use the store", "format", model.Format)
	return nil
}

// keepOut deals with a node that is forgotten or too old. A belay of format 1 checks
// the format only when it connects, so one that is connected is made to connect again.
func (u *upgrader) keepOut(ctx context.Context, version cluster.Version) error {
	switch {
	case version.Forgotten():
		return cluster.Withdraw(ctx, u.store, version)
	case version.Format >= model.Format, version.Node.Stopped && !version.Present():
		return nil
	}
	if err := cluster.Excuse(ctx, u.store, version); err != nil || !version.Present() {
		return err
	}
	return u.client.Evict(ctx, version.Name)
}
