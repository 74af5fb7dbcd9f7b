// Package local is the part of a daemon that is the same with any store: the
// root's identity, the node and its drivers, the audits, and the answers to the
// API's questions about this machine.
package local

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/agent/helper"
	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/autogrow"
	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/driver/csi"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// Config says which root a Machine works on.
type Config struct {
	// Root is locked. It may be nil if ReadOnly is set, and the machine is then empty.
	Root *root.Root
	Log  *slog.Logger
	// Metrics, if set, is told of calls, notes and the recovery.
	Metrics *metrics.Node
	// ReadOnly forbids every change to the root.
	ReadOnly bool
	// Brief is set if the process ends with one command. The planners then leave
	// out the work that the command does not need.
	Brief bool
	// Resume is called before a request waits for a driver, since a single command
	// calls none until then.
	Resume func(context.Context)
}

// Machine holds what every part of a daemon shares. New reads the root's identity.
// The backend, solo or member, completes Identity from its store, sets Store and may
// add to Findings. It then calls OpenBoard and Wire, which make the rest. Only the
// machine's own methods write the other fields.
type Machine struct {
	Config
	// Path is the root's, and empty if there is none.
	Path     string
	Identity root.Identity
	// Etcd is the cluster's store that the root is to use, if any. The identity
	// has it only once the node has joined.
	Etcd root.Etcd
	// Findings is what was found wrong at the start.
	Findings []string

	Store   store.Store
	Service *apiserver.Service
	Board   *status.Board
	Helper  *helper.Client
	Loop    *engine.Loop
	// Ctx ends when the daemon cannot go on. Stop ends it, with the cause.
	Ctx  context.Context
	Stop context.CancelCauseFunc

	// These belong to the loop. Controller is nil unless this node leads, and
	// Connected has the drivers by name.
	Node       *node.Node
	Controller *controller.Controller
	Connected  map[string]*driver.Connected
	owners     map[string]*owned

	journal    *journal.Journal
	watcher    *csi.Watcher
	checks     flight.Group[string, struct{}]
	meters     meters
	surveys    surveys
	scrapes    scrapes
	disks      diskWatch
	trash      trashWatch
	grower     *autogrow.Grower
	background sync.WaitGroup
}

// New reads a root's identity and, unless it is only to be read, prepares the root.
func New(ctx context.Context, config Config, given Names) (*Machine, error) {
	m := &Machine{Config: config, Connected: map[string]*driver.Connected{}, owners: map[string]*owned{}}
	m.surveys.poolChanged = make(chan struct{}, 1)
	if m.Root != nil {
		m.Path = m.Root.Path
	}
	if err := m.readIdentity(given); err != nil {
		return nil, err
	}
	if !m.ReadOnly {
		if err := m.Root.Prepare(); err != nil {
			return nil, err
		}
		m.Findings = append(m.Findings, points.ContainerLacks(m.Path)...)
	}
	m.Loop = engine.NewLoop()
	m.grower = autogrow.New(growing{m}, m.Log)
	m.Ctx, m.Stop = context.WithCancelCause(context.WithoutCancel(ctx))
	return m, nil
}

// Go runs work that must end with Ctx. Halt waits for it.
func (m *Machine) Go(work func()) { m.background.Go(work) }

// Every calls fn until Ctx ends. The interval varies a little, so that the nodes
// of a cluster do not all act at once.
func (m *Machine) Every(interval time.Duration, fn func()) {
	for {
		select {
		case <-m.Ctx.Done():
			return
		case <-time.After(interval - rand.N(interval/10+1)):
			fn()
		}
	}
}

// Halt stops all work, and leaves every mount as it is.
func (m *Machine) Halt() {
	m.Loop.Stop()
	m.Stop(nil)
	if m.watcher != nil {
		m.watcher.Close()
	}
	m.background.Wait()
}

// Close ends the helper and closes the journal. It follows Halt.
func (m *Machine) Close() error {
	if m.Helper != nil {
		m.Helper.Close()
	}
	if m.journal == nil {
		return nil
	}
	return m.journal.Close()
}
