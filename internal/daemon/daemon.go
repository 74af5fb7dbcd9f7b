// Package daemon wires belay together on one root, and does nothing else. It joins
// the machine (package local) to a store (solo or member) and to the watched
// directory (manifestdir), and starts them in one of three modes.
//
// `serve` keeps a daemon open. Any other command that finds the root unserved opens
// one for as long as it needs it.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/daemon/heap"
	"github.com/belay-storage/belay/internal/daemon/local"
	"github.com/belay-storage/belay/internal/daemon/manifestdir"
	"github.com/belay-storage/belay/internal/daemon/member"
	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/daemon/solo"
	"github.com/belay-storage/belay/internal/driver/hostpath"
)

// Config says what to open.
type Config struct {
	Mode Mode
	// Root is locked. A passive daemon may have none, and is then empty.
	Root *root.Root
	Log  *slog.Logger
	Settings
}

// Settings are what `serve` can be told.
type Settings struct {
	local.Names
	member.Options
	// Audit is the time between audits, and a minute if it is zero.
	Audit time.Duration
	// TrashTime, if set, is how long the root keeps destroyed volumes from now on.
	TrashTime *time.Duration
	// Metrics, if set, is told of calls, notes and the recovery.
	Metrics *metrics.Node
}

// backend is where the desired state is kept: the root's own store (package solo)
// or the cluster's (package member).
type backend interface {
	// Wire makes the machine's API service, node and drivers.
	Wire(apiserver.Config) error
	// Read, Start and Serve feed the store to the planners: as it is now, for one
	// command, or for good. One of them is called, once.
	Read(context.Context) error
	Start(context.Context) error
	Serve(context.Context) error
	// AwaitRest returns once all that can be done now has been.
	AwaitRest(context.Context)

	Role() (inTouch, leader bool)
	Warnings() []string
	// Writable fails if the store is broken in a way that a restart could mend.
	Writable() error

	// Flush saves what a halted machine has only in memory.
	Flush(context.Context) error
	Close() error
}

// Daemon is belay at work on one root.
type Daemon struct {
	config    Config
	machine   *local.Machine
	backend   backend
	directory *manifestdir.Source
	resumed   sync.Once
}

// Open recovers a root and sets to work on it.
func Open(ctx context.Context, config Config) (*Daemon, error) {
	if config.Mode == Serve {
		heap.Bound()
	}
	d := &Daemon{config: config}
	machine, err := local.New(ctx, local.Config{
		Root: config.Root, Log: config.Log, Metrics: config.Metrics,
		ReadOnly: config.Mode == Passive, Brief: config.Mode != Serve, Resume: d.resume,
	}, config.Names)
	if err != nil {
		return nil, err
	}
	d.machine = machine
	d.backend, err = d.openBackend(ctx)
	if err != nil {
		machine.Halt()
		return nil, err
	}
	err = d.backend.Wire(d.apiConfig())
	if err == nil {
		err = d.start(ctx)
	}
	if err != nil {
		machine.Halt()
		return nil, errors.Join(err, machine.Close(), d.backend.Close())
	}
	return d, nil
}

func (d *Daemon) openBackend(ctx context.Context) (backend, error) {
	if !d.machine.ReadOnly {
		defer d.machine.EraseSetAside()
	}
	if len(d.machine.Etcd.Endpoints) > 0 {
		return member.Open(d.machine, d.config.Cluster, d.config.Options)
	}
	return solo.Open(ctx, d.machine)
}

// apiConfig returns the API's settings that do not depend on the backend.
func (d *Daemon) apiConfig() apiserver.Config {
	m := d.machine
	config := apiserver.Config{Node: m.Identity.Node, Local: thisNode{m, d}, Log: m.Log}
	config.Attend = func(ctx context.Context) func() {
		d.resume(ctx)
		return func() {}
	}
	config.TrashKeeper = func(string) driver.Driver { return m.TrashKeeper() }
	if m.Path != "" {
		config.VetPath = func(path string, propagation api.Propagation) error { return hostpath.Vet(m.Path, path, propagation) }
	}
	return config
}

// thisNode is the machine as the API sees it, with the warnings of all parts.
type thisNode struct {
	*local.Machine
	daemon *Daemon
}

func (n thisNode) Warnings() []string { return n.daemon.warnings() }

func (d *Daemon) warnings() []string {
	warnings := d.backend.Warnings()
	if d.directory != nil {
		warnings = append(warnings, d.directory.Warnings()...)
	}
	return warnings
}

// Handler serves the API.
func (d *Daemon) Handler() http.Handler { return d.machine.Service.Handler() }

// Context ends when the daemon cannot go on, and its cause says why.
func (d *Daemon) Context() context.Context { return d.machine.Ctx }

// Healthy fails if the daemon has stalled as a whole. A stuck volume is not that.
func (d *Daemon) Healthy(ctx context.Context) error {
	return d.machine.Healthy(ctx, d.backend.Writable)
}

// Role implements metrics.Daemon.
func (d *Daemon) Role() (inTouch, leader bool) { return d.backend.Role() }

// Census implements metrics.Daemon.
func (d *Daemon) Census(ctx context.Context) (metrics.Census, error) {
	return d.machine.Census(ctx, d.warnings)
}

// Quarantined implements metrics.Daemon.
func (d *Daemon) Quarantined(ctx context.Context) (bytes int64, entries int, err error) {
	return d.machine.Quarantined(ctx)
}

// Space implements metrics.Daemon.
func (d *Daemon) Space(ctx context.Context) (metrics.Space, error) { return d.machine.Space(ctx) }

// Close stops all work, and leaves every mount as it is.
func (d *Daemon) Close() error {
	if d.config.Mode == Once {
		d.machine.LeaveTrash()
	}
	d.machine.Halt()
	if !d.machine.ReadOnly {
		// Safety needs neither. They let a later read say how things stand.
		if err := errors.Join(d.backend.Flush(context.Background()), d.machine.SaveNotes()); err != nil {
			d.config.Log.Info("the latest results were not saved", "error", err)
		}
	}
	return errors.Join(d.machine.Close(), d.backend.Close())
}
