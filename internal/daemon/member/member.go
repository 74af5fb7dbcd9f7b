// Package member runs a daemon as one node of a cluster: it joins, keeps its lease,
// stands for election, and takes part in an upgrade.
package member

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/daemon/standby"
	"github.com/belay-storage/belay/internal/driver/remote"
	"github.com/belay-storage/belay/internal/store/etcd"
	"github.com/belay-storage/belay/internal/store/seal"
)

const (
	firstReconnect = 100 * time.Millisecond
	lastReconnect  = time.Second
	// partingLimit bounds the last write of a node that is stopping.
	partingLimit = time.Second
)

// Options are the settings of a cluster's node.
type Options struct {
	// Lease is how long the node counts as present after it was last heard.
	Lease time.Duration
	// FenceCommand, if set, is run on a node that has been silent for FenceAfter.
	FenceCommand string
	FenceAfter   time.Duration
}

// Member is a daemon's part in a cluster. It works in sessions: each checks
// the store afresh, and ends as soon as the node can no longer hear it.
type Member struct {
	*local.Machine
	options Options
	// wantedCluster is the name that the operator gave, if any.
	wantedCluster string
	// serving is set by Serve, before the first session.
	serving bool

	client    *etcd.Client
	guard     *guard
	waiters   waiters
	publisher atomic.Pointer[etcd.Publisher]
	leading   atomic.Bool
	keyring   *seal.Keyring
	publicKey model.PublicKey
	// format is the store's, as this process last read it, and zero until then.
	format atomic.Int64
	// plainHistory is set while etcd's history holds secrets from before they were sealed.
	plainHistory atomic.Bool
	// nearlyFull is set while etcd is close to its quota.
	nearlyFull atomic.Bool
	// again starts the next session at once.
	again signal
	// needed closes when a request first waits for something.
	needed chan struct{}
	need   sync.Once
	// epoch is the cluster's as the session found it.
	epoch string

	savingSeen sync.Mutex
	savedSeen  local.Seen

	// These belong to the loop. Offers has the other nodes' controller services.
	seen     local.Seen
	offers   map[string][]string
	stepDown context.CancelFunc
	standby  *standby.Standby
}

// OpenEtcd checks the settings of a cluster's store. It does not wait for etcd.
func OpenEtcd(at root.Etcd) (*etcd.Client, error) {
	return etcd.Open(etcd.Config{Endpoints: at.Endpoints, Prefix: at.Prefix, CA: at.CA, Cert: at.Cert, Key: at.Key})
}

// Open makes the cluster's store the machine's. It touches no network, so that a
// node starts without one. WantedCluster is the name that the operator gave, if any.
func Open(machine *local.Machine, wantedCluster string, options Options) (*Member, error) {
	client, err := OpenEtcd(machine.Etcd)
	if err != nil {
		return nil, err
	}
	m := &Member{
		Machine: machine, options: options, wantedCluster: wantedCluster,
		client: client, guard: newGuard(client.Store()), again: newSignal(), needed: make(chan struct{}),
	}
	if err := m.open(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Member) open() error {
	if exposed := etcd.Exposed(m.Etcd.Endpoints); len(exposed) > 0 && !m.Etcd.AllowHTTP {
		m.Findings = append(m.Findings, fmt.Sprintf("etcd at %s is reached without TLS, so anyone on that network can read and change the cluster; "+
			"give belay serve https endpoints, or repeat --etcd with --etcd-allow-http", exposed[0]))
	}
	m.seen = m.ReadSeen()
	m.savedSeen = m.seen
	name := m.Identity.Cluster
	if err := m.CompleteIdentity(); err != nil {
		return err
	}
	m.Identity.Cluster = name // a root that has none takes the cluster's when it joins
	m.openKeyring()
	m.Store = m.keyring.ForUse(m.guard)
	if m.Identity.Store == "" {
		m.Identity.Etcd = m.Etcd
	}
	return m.SaveIdentity()
}

// Wire completes the machine, on the cluster's store.
func (m *Member) Wire(config apiserver.Config) error {
	config.Store, config.Cluster = m.keyring.ForAPI(m.guard), m
	config.Notes = clusterNotes{m, m.OpenBoard(m.publishNote)}
	own, others := config.TrashKeeper, remote.Drivers(m.client.Call)
	config.TrashKeeper = func(node string) driver.Driver {
		if node == m.Identity.Node {
			return own(node)
		}
		return others(node, builtin.Dir)
	}
	attend := config.Attend
	config.Attend = func(ctx context.Context) func() {
		done, stopWatching := attend(ctx), m.watchOthers()
		return func() {
			stopWatching()
			done()
		}
	}
	return m.Machine.Wire(local.Wiring{API: config, NodeStore: withStandby{m.Store, m}, DriversChanged: m.offer})
}

func (m *Member) publishNote(key string) {
	if publisher := m.publisher.Load(); publisher != nil {
		publisher.Changed(key)
	}
}

// Read gives the node its keys as they are now. If the store cannot be read, that
// is what each request is told.
func (m *Member) Read(ctx context.Context) error {
	m.setAccess(m.readOnce(ctx))
	return nil
}

// Start begins the sessions, and returns once the first has worked or failed.
func (m *Member) Start(ctx context.Context) error {
	m.startSessions()
	m.guard.await(ctx)
	return context.Cause(m.Ctx)
}

// Serve begins the sessions, and does not wait for etcd. The node stands for
// election at once, and runs a standby whenever it is cut off.
func (m *Member) Serve(context.Context) error {
	m.serving = true
	m.need.Do(func() { close(m.needed) })
	m.Loop.Do(m.Node.List)
	m.startSessions()
	return context.Cause(m.Ctx)
}

func (m *Member) startSessions() {
	m.Go(m.stayConnected)
	m.Go(func() {
		m.Every(local.SeenEvery, func() { _ = m.saveSeen() })
		_ = m.saveSeen()
	})
}

func (m *Member) readOnce(ctx context.Context) error {
	if err := m.recognise(ctx); err != nil {
		return err
	}
	entries, revision, err := m.client.Store().List(ctx, model.NodePrefix(m.Identity.Node))
	if err == nil {
		m.Loop.Do(func() { m.HearAsNode(store.Batch{Reset: true, Revision: revision, Entries: entries}) })
	}
	return err
}

// AwaitRest returns once this node has nothing to do. It does not wait for other nodes.
func (m *Member) AwaitRest(ctx context.Context) { m.Loop.Await(ctx, m.Loop.Engine().Settled) }

// Role says whether the node can write to the store, and whether it is the controller.
func (m *Member) Role() (inTouch, leader bool) {
	access := m.guard.access.Load()
	return access != nil && access.writes == nil, m.leading.Load()
}

// Writable never fails, since a restart does not mend etcd.
func (m *Member) Writable() error { return nil }

// Flush saves the results that a halted node has only in memory.
func (m *Member) Flush(ctx context.Context) error { return m.Node.Flush().Run(ctx) }

// Close ends the connection to etcd.
func (m *Member) Close() error { return m.client.Close() }
