package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// nudge wakes a chore. Several that come while it is busy count as one.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// errLater is a chore that waits for something which raises no event.
var errLater = errors.New("not yet")

// whenNudged does a chore after each nudge, and repeats it until it works.
func (m *member) whenNudged(ctx context.Context, wake nudge, failure string, chore func() error) {
	var retry <-chan time.Time
	var said string
	for pause := firstReconnect; ; {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-retry:
		}
		err := chore()
		if err == nil || ctx.Err() != nil {
			retry, pause, said = nil, firstReconnect, ""
			continue
		}
		retry, pause = time.After(pause), min(2*pause, time.Minute)
		if !errors.Is(err, errLater) && !errors.Is(err, store.ErrConflict) && err.Error() != said {
			said = err.Error()
			m.config.Log.Warn(failure, "error", err)
		}
	}
}

// announceVersion tells the cluster which format this node knows, and its public key.
func (m *member) announceVersion(ctx context.Context, again bool) error {
	member := model.Member{Format: model.Format, Root: m.identity.Root, Key: m.publicKey}
	return cluster.Announce(ctx, m.client.Store(), m.identity.Node, member, again)
}

// identify checks the store's format, and notes how far its upgrade has come.
func (m *member) identify(ctx context.Context) (*model.Cluster, error) {
	found, err := cluster.Identify(ctx, m.client.Store())
	if err != nil || found == nil {
		return nil, err
	}
	plain, _, err := store.Read[model.PlainSecrets](ctx, m.client.Store(), model.PlainSecretsKey)
	if err != nil {
		return nil, err
	}
	m.olderFormat.Store(found.Format < model.Format)
	m.plainHistory.Store(plain != nil && plain.InHistory)
	return found, nil
}

// watchCluster shares keys with nodes as they join. It ends the session if the
// store becomes too new for this belay.
func (m *member) watchCluster(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	changed := newNudge()
	var work sync.WaitGroup
	work.Go(func() {
		m.whenNudged(ctx, changed, "other nodes cannot be given the keys of secrets", func() error { return m.keyring.Share(ctx, m.client.Store()) })
	})
	end(m.client.Store().Watch(ctx, store.Watch{Prefix: model.ClusterKey, ChangesOnly: true}, func(store.Batch) {
		if _, err := m.identify(ctx); err != nil {
			end(err)
			return
		}
		changed.send()
		m.service.Changed("")
	}))
	work.Wait()
	return context.Cause(ctx)
}

func (m *member) versions(ctx context.Context, nodes []store.Entry) ([]cluster.Version, error) {
	// A node announces itself before it enters, so this order never finds a new one unannounced.
	entered, err := m.client.Entered(ctx)
	if err != nil {
		return nil, err
	}
	return cluster.Versions(ctx, m.client.Store(), nodes, entered)
}

// localMember is local for the API of a cluster's node, which also warns of an
// unfinished upgrade. That takes a read of all nodes, so the metrics leave it out.
type localMember struct{ local }

func (l localMember) Warnings() []string {
	return append(l.local.Warnings(), l.member.upgradeWarnings()...)
}

// upgradeWarnings says what an unfinished upgrade waits for.
func (m *member) upgradeWarnings() []string {
	if m.plainHistory.Load() {
		return []string{"secrets are sealed, but their earlier values are still in the history of etcd, which others use too; run etcdctl compact and etcdctl defrag"}
	}
	if !m.olderFormat.Load() {
		return nil
	}
	nodes, _, err := m.gate.List(m.ctx, model.NodesPrefix)
	if err != nil {
		return nil
	}
	versions, err := m.versions(m.ctx, nodes)
	if err != nil {
		return nil
	}
	step := cluster.Awaited(versions, model.Format)
	if step == "" {
		step = "the controller is next, so run belay serve on any node"
	}
	return []string{"secrets are not sealed in etcd until the cluster's upgrade is complete: " + step}
}

// upgrader is the controller's part in an upgrade, for one term.
type upgrader struct {
	*member
	store   store.Store
	changed nudge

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
	u.whenNudged(ctx, u.changed, "the cluster's upgrade cannot go on", func() error { return u.step(ctx) })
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
	if found.Format < model.Format {
		if cluster.Awaited(versions, model.Format) != "" {
			return nil
		}
		if err := cluster.Raise(ctx, u.store, map[string][]byte{model.PlainSecretsKey: model.Encode(model.PlainSecrets{})}); err != nil {
			return err
		}
		u.config.Log.Info("every node is upgraded; an older belay can no longer use the store", "format", model.Format)
	}
	for _, version := range versions {
		if err := u.keepOut(ctx, version); err != nil {
			return fmt.Errorf("node %s: %w", version.Name, err)
		}
	}
	return u.sealPlainSecrets(ctx, u.store)
}

// keepOut deals with a node that has no place in the store. A belay of format 1
// checks the format only as it enters, so one that came in as it rose is made to again.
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
