package daemon

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/etcd"
	"github.com/belay-storage/belay/internal/store/seal"
)

const (
	firstReconnect = 100 * time.Millisecond
	lastReconnect  = time.Second
	// partingLimit bounds the last write of a node that is stopping.
	partingLimit = time.Second
)

// member is a daemon's part in a cluster. It works in sessions: each checks
// the store afresh, and ends as soon as the node can no longer hear it.
type member struct {
	*Daemon
	client    *etcd.Client
	gate      *gate
	attention attention
	publisher atomic.Pointer[etcd.Publisher]
	leading   atomic.Bool
	keyring   *seal.Keyring
	publicKey model.PublicKey
	// olderFormat is set while the store's format is below this belay's, and
	// plainHistory while etcd's history holds secrets from before they were sealed.
	olderFormat, plainHistory atomic.Bool
	// again starts the next session at once.
	again chan struct{}
	// needed closes when a request first waits for something.
	needed chan struct{}
	need   sync.Once
	// epoch is the cluster's as the session found it.
	epoch string

	savingSeen sync.Mutex
	savedSeen  seen

	// These belong to the loop.
	seen     seen
	rivals   map[string][]string
	stepDown context.CancelFunc
	standby  *standby
}

// OpenEtcd checks the settings of a cluster's store. It does not wait for etcd.
func OpenEtcd(at root.Etcd) (*etcd.Client, error) {
	return etcd.Open(etcd.Config{Endpoints: at.Endpoints, Prefix: at.Prefix, CA: at.CA, Cert: at.Cert, Key: at.Key})
}

// openCluster touches no network, so that a node starts without one.
func (d *Daemon) openCluster() error {
	client, err := OpenEtcd(d.etcd)
	if err != nil {
		return err
	}
	if exposed := etcd.Exposed(d.etcd.Endpoints); len(exposed) > 0 && !d.etcd.AllowHTTP {
		d.news = append(d.news, fmt.Sprintf("etcd at %s is reached without TLS, so anyone on that network can read and change the cluster; "+
			"give belay serve https endpoints, or repeat --etcd with --etcd-allow-http", exposed[0]))
	}
	d.closers = append(d.closers, client.Close)
	d.member = &member{
		Daemon: d, client: client, gate: newGate(client.Store()), seen: d.readSeen(),
		again: make(chan struct{}, 1), needed: make(chan struct{}),
	}
	d.member.savedSeen = d.member.seen
	named := d.identity.Cluster != ""
	if err := d.completeIdentity(); err != nil {
		return err
	}
	d.member.openKeyring()
	d.store = d.member.keyring.ForUse(d.member.gate)
	if !named {
		d.identity.Cluster = "" // it is the cluster's to give
	}
	if d.identity.Store == "" {
		d.identity.Etcd = d.etcd
	}
	return d.saveIdentity()
}

// follow starts the sessions. Only `serve` does not wait for the first.
func (m *member) follow(ctx context.Context) error {
	if m.passive() {
		m.cutOff(m.readOnce(ctx))
		return nil
	}
	if m.config.Mode == Serve {
		m.loop.Do(m.node.List)
	}
	m.background.Go(m.keepInTouch)
	m.background.Go(func() {
		m.every(seenEvery, func() { _ = m.saveSeen() })
		_ = m.saveSeen()
	})
	if m.config.Mode == Once {
		select {
		case <-m.gate.tried:
		case <-ctx.Done():
		}
	}
	return context.Cause(m.ctx)
}

// readOnce is a passive daemon's only session.
func (m *member) readOnce(ctx context.Context) error {
	if err := m.recognise(ctx); err != nil {
		return err
	}
	entries, revision, err := m.client.Store().List(ctx, model.NodePrefix(m.identity.Node))
	if err == nil {
		m.loop.Do(func() { m.hearAsNode(store.Batch{Reset: true, Revision: revision, Entries: entries}) })
	}
	return err
}

func (m *member) keepInTouch() {
	var said string
	for pause := firstReconnect; ; pause = min(2*pause, lastReconnect) {
		began := time.Now()
		err := m.session()
		if errors.As(err, new(refusedEntry)) {
			m.stop(err)
		}
		if m.ctx.Err() != nil {
			m.gate.set(context.Cause(m.ctx), nil)
			return
		}
		if time.Since(began) > 10*lastReconnect {
			pause, said = firstReconnect, ""
		}
		if err.Error() != said && m.config.Mode == Serve {
			said = err.Error()
			m.config.Log.Warn("cut off from the store; mounts stay as they are", "error", err)
		}
		m.cutOff(err)
		select {
		case <-m.ctx.Done():
		case <-m.again:
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// cutOff tells the node and the API why the store cannot be used, if it cannot.
func (m *member) cutOff(err error) {
	switch {
	case err == nil:
		m.gate.set(nil, nil)
		return
	case errors.Is(err, errRestored):
		m.gate.set(nil, err)
	default:
		m.gate.set(err, err)
	}
	m.loop.Do(func() {
		m.node.Lose(err.Error())
		m.startStandby()
	})
	m.service.Changed("")
}

func (m *member) session() error {
	if err := m.join(m.ctx); err != nil {
		return err
	}
	if err := m.relistAfterStandby(); err != nil {
		return err
	}
	presence, err := m.client.Enter(m.ctx, m.identity.Node, m.identity.Root, m.config.Lease)
	if errors.Is(err, etcd.ErrNameTaken) {
		return refusedEntry{fmt.Errorf("node %s: %w; choose another --node", m.identity.Node, err)}
	} else if err != nil {
		return err
	}
	defer m.leave(presence)
	if m.olderFormat.Load() {
		if err := m.announceVersion(m.ctx, true); err != nil {
			return err
		}
	}

	ctx, end := context.WithCancelCause(m.ctx)
	var work sync.WaitGroup
	defer work.Wait()
	defer end(nil)
	work.Go(func() {
		for ctx.Err() == nil {
			select {
			case revision := <-presence.Renewals():
				m.loop.Do(func() { m.see(revision) })
			case <-presence.Done():
				end(presence.Err())
			case <-ctx.Done():
			}
		}
	})
	begin := sync.OnceFunc(func() {
		// Notes change only in the loop, so none falls between these two.
		m.loop.Do(func() { m.publisher.Store(presence.Publish(ctx, m.board, worthPublishing)) })
		m.config.Log.Info("in touch with the store", "cluster", m.identity.Cluster)
		m.cutOff(nil)
		work.Go(func() { end(presence.Answer(ctx, m.localDriver)) })
		work.Go(func() { end(m.watchCluster(ctx)) })
		work.Go(func() { end(m.watchRivals(ctx)) })
		work.Go(func() { end(m.campaign(ctx, presence)) })
	})
	end(m.client.Store().Watch(ctx, store.Watch{Prefix: model.NodePrefix(m.identity.Node)}, func(batch store.Batch) {
		var behind bool
		m.loop.Do(func() {
			m.stopStandby()
			m.hearAsNode(batch)
			if behind = m.node.Behind(); !behind {
				m.see(batch.Revision)
			}
		})
		if behind {
			end(m.pause(ctx))
		} else {
			begin()
		}
		m.announce(batch)
	}))
	return context.Cause(ctx)
}

// leave gives up the node's presence, and with it any leadership.
func (m *member) leave(presence *etcd.Presence) {
	m.publisher.Store(nil)
	if errors.Is(context.Cause(m.ctx), context.Canceled) {
		ctx, cancel := context.WithTimeout(context.Background(), partingLimit)
		defer cancel()
		if err := cluster.Stop(ctx, m.client.Store(), m.identity.Node); err != nil {
			m.config.Log.Warn("the cluster was not told that this stop is no crash", "error", err)
		}
	}
	_ = presence.Close() // failing that, the lease runs out
}

func (m *member) localDriver(name string) (found driver.Driver) {
	m.loop.Do(func() {
		if traits, _ := builtin.Lookup(name); traits.NodeLocal {
			found = records.Keep(name, m.drivers[name].Driver, m.helper.Records())
		}
	})
	return found
}

// worthPublishing leaves out the notes that say no more than their objects do.
func worthPublishing(key string, note model.Note) bool {
	switch model.Parse(key).Kind {
	case model.KindAssignment, api.KindSecret, api.KindConfigMap:
		return true
	case api.KindVolume:
		return note.Reason != ""
	default:
		return note.Reason != "" || len(note.Volumes)+len(note.UsedBy) > 0
	}
}
