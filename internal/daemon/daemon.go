// Package daemon puts belay together on one root: store, journal, drivers,
// planners and API. `serve` keeps one open; any other command that finds the
// root unserved opens one for as long as it needs it.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/helper"
	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/flight"
	"github.com/belay-storage/belay/internal/daemon/manifestdir"
	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/driver/csi"
	"github.com/belay-storage/belay/internal/driver/hostpath"
	"github.com/belay-storage/belay/internal/linux/container"
)

// Mode says for how long a daemon runs, and whether it may change anything.
type Mode int

// The modes.
const (
	// Passive reads the root once and changes nothing. It needs the root's lock
	// only until Open returns.
	Passive Mode = iota
	// Once works for the length of one command.
	Once
	// Serve also follows the mount table, and audits.
	Serve
)

// Config says what to open.
type Config struct {
	Mode Mode
	// Root is locked. A passive daemon may have none, and is then empty.
	Root *root.Root
	Log  *slog.Logger
	Settings
}

// Settings are what `serve` can be told. Zero values leave what the root remembers.
type Settings struct {
	Node, Cluster string
	// Manifests is the watched directory. An empty one drops that source.
	Manifests *string
	// Audit is the time between audits.
	Audit time.Duration
	// Etcd is the cluster's store. One with no endpoints drops that source.
	Etcd *root.Etcd
	// Lease is how long the node counts as present after it was last heard.
	Lease time.Duration
	// FenceCommand, if set, is run on a node that has been silent for FenceAfter.
	FenceCommand string
	FenceAfter   time.Duration
	// Metrics, if set, is told of calls, notes and the recovery.
	Metrics *metrics.Node
}

// driverGrace is how long a single command waits for drivers to answer, so that
// it does not report one as missing that is merely not yet connected.
const driverGrace = 300 * time.Millisecond

// Daemon is belay at work on one root.
type Daemon struct {
	config   Config
	path     string
	identity root.Identity
	// news is what was found wrong at the start.
	news []string

	// etcd is what to join; the identity has it once that has worked.
	etcd root.Etcd
	// member is nil on a single host.
	member  *member
	store   store.Store
	static  *manifestdir.Source
	helper  *helper.Client
	watcher *csi.Watcher
	board   *status.Board
	service *apiserver.Service
	loop    *engine.Loop
	journal ownFile
	// savedRevision is what seenFile says on a single host.
	savedRevision model.Revision

	checks       flight.Group[string, struct{}]
	measurements flight.Group[measured, api.Usage]
	scrapes      scrapes
	disks        diskWatch

	// These belong to the loop.
	node       *node.Node
	controller *controller.Controller // nil unless this node leads
	drivers    map[string]*driver.Connected
	heard      model.Revision
	owners     map[string]*owned

	ctx        context.Context
	stop       context.CancelCauseFunc
	engaged    sync.Once
	background sync.WaitGroup
	closers    []func() error
}

// Open recovers a root and sets to work on it.
func Open(ctx context.Context, config Config) (*Daemon, error) {
	d := &Daemon{config: config, loop: engine.NewLoop(), drivers: map[string]*driver.Connected{}, owners: map[string]*owned{}}
	d.ctx, d.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := d.open(ctx); err != nil {
		d.halt()
		return nil, errors.Join(err, d.shut())
	}
	return d, nil
}

func (d *Daemon) open(ctx context.Context) error {
	if d.config.Mode == Serve {
		boundMemory()
	}
	if d.config.Root != nil {
		d.path = d.config.Root.Path
	}
	if err := d.readIdentity(); err != nil {
		return err
	}
	if !d.passive() {
		if err := d.config.Root.Prepare(); err != nil {
			return err
		}
		d.news = append(d.news, container.Lacks(d.path)...)
	}
	if err := d.openStore(ctx); err != nil {
		return err
	}
	d.openService()
	if err := d.recover(); err != nil {
		return err
	}
	if err := d.connectDrivers(ctx); err != nil {
		return err
	}
	if err := d.follow(ctx); err != nil {
		return err
	}
	if d.passive() {
		d.loop.Rehearse()
		return nil
	}
	for _, news := range d.news {
		d.config.Log.Warn(news)
	}
	if d.config.Mode == Once && d.identity.Manifests == "" {
		d.loop.Do(d.loop.Engine().Suspend)
	}
	d.loop.Start()
	d.startStatic(ctx)
	d.startChores(ctx)
	return nil
}

func (d *Daemon) passive() bool { return d.config.Mode == Passive }

func (d *Daemon) openService() {
	log, earlier := d.config.Log, d.readNotes()
	d.board = status.NewBoard(log, func(key string) {
		d.service.Changed(key)
		if d.config.Metrics != nil {
			note, _ := d.board.Get(key)
			d.config.Metrics.Note(key, note)
		}
		if d.member != nil {
			if publisher := d.member.publisher.Load(); publisher != nil {
				publisher.Changed(key)
			}
		}
	})
	var notes apiserver.Notes = d.board
	if d.passive() {
		notes = idleNotes{d.board, earlier}
	} else {
		d.board.Continue(earlier)
	}
	config := apiserver.Config{Store: d.store, Notes: notes, Node: d.identity.Node, Local: local{d}, Attend: d.attend, Log: log}
	if d.member != nil {
		config.Cluster, config.Notes = d.member, clusterNotes{d.member, notes}
		config.Store, config.Local = d.member.keyring.ForAPI(d.member.gate), localMember{local{d}}
	}
	if d.path != "" {
		config.VetPath = func(path string, propagation api.Propagation) error { return hostpath.Vet(d.path, path, propagation) }
	}
	d.service = apiserver.New(config)
}

// recover starts the node from the journal and one read of the mount table.
func (d *Daemon) recover() error {
	began, earlierNews := time.Now(), len(d.news)
	boot, err := root.BootID()
	if err != nil {
		return err
	}
	d.helper = helper.New(d.path)
	config := node.Config{
		Name: d.identity.Node, Root: d.path, RootID: d.identity.Root, Boot: boot, SELinux: points.SELinux(),
		Engine: d.loop.Engine(), Store: d.store, Host: d.helper.Host(), Board: d.board, Log: d.config.Log,
		Compare: d.comparer(d.store).Compare,
	}
	if d.member != nil {
		config.Store = withStandby{d.store, d.member}
	}
	from := node.Recovery{Passive: d.config.Mode != Serve, Marker: func(point layout.Point) []byte {
		marker, _ := points.ReadMarker(d.path, point)
		return marker
	}}
	if d.config.Root != nil {
		j, loaded, err := journal.Open(filepath.Join(d.path, layout.Journal), d.passive())
		if err != nil {
			return err
		}
		if config.Journal, d.journal = j, j; d.passive() {
			defer j.Close()
		} else {
			d.closers = append(d.closers, j.Close)
		}
		if from.Found, err = points.Survey(d.path); err != nil {
			return err
		}
		from.Records, from.Lost = loaded.Records, loaded.Missing || loaded.Damage != ""
		if loaded.Damage != "" {
			d.news = append(d.news, loaded.Damage+"; the journal is rebuilt from the store and the files beside the mount points")
		} else if loaded.Missing && len(from.Found) > 0 {
			d.news = append(d.news, "the journal was missing, and is rebuilt from the store and the files beside the mount points")
		}
	}
	if d.config.Metrics != nil {
		config.Host = d.config.Metrics.Host(config.Host)
		defer func() { d.config.Metrics.Recovered(from, len(d.news) > earlierNews, time.Since(began)) }()
	}
	recovered := node.New(config)
	if err := recovered.Recover(from); err != nil {
		return err
	}
	d.node = recovered
	return nil
}

func (d *Daemon) connectDrivers(ctx context.Context) error {
	for _, builtIn := range d.helper.Drivers() {
		d.setDriver(builtIn.Info.Name, d.watched(builtIn))
	}
	if d.config.Root == nil {
		return nil
	}
	var err error
	if d.watcher, err = csi.Watch(filepath.Join(d.path, layout.Drivers), d.config.Log, d.setDriver); err != nil {
		return fmt.Errorf("watch for drivers: %w", err)
	}
	if d.config.Mode != Serve {
		select {
		case <-d.watcher.Settled():
		case <-time.After(driverGrace):
		case <-ctx.Done():
		}
	}
	return nil
}

func (d *Daemon) setDriver(name string, connected *driver.Connected) {
	if d.config.Metrics != nil {
		connected = d.config.Metrics.Driver(name, connected)
	}
	d.loop.Do(func() {
		if d.drivers[name] = connected; connected == nil {
			delete(d.drivers, name)
		}
		d.node.SetDriver(name, connected)
		if d.controller != nil {
			d.controller.SetDriver(name, connected)
		}
		if d.member != nil {
			d.member.offer()
		}
	})
	d.service.Changed("")
}

func isBuiltIn(name string) bool {
	_, builtIn := builtin.Lookup(name)
	return builtIn
}

func (d *Daemon) hearAsNode(batch store.Batch) {
	d.node.Hear(d.identity.Store, batch)
	d.noteOwners(batch)
}

// announce wakes the requests that wait on the keys of a batch.
func (d *Daemon) announce(batch store.Batch) {
	if batch.Reset {
		d.service.Changed("")
		return
	}
	for _, entry := range batch.Entries {
		d.service.Changed(entry.Key)
	}
}

// newController completes a controller's settings, and loads it with a store's
// first batch. It runs beside the loop, so that requests need not wait for it.
func (d *Daemon) newController(config controller.Config, first store.Batch) *controller.Controller {
	config.Cluster, config.Node, config.Engine = d.identity.Cluster, d.identity.Node, d.loop.Engine()
	config.Board, config.Recorded, config.Records = cmp.Or(config.Board, d.board), d.node.Recorded, d.helper.Records()
	if d.config.Mode != Serve {
		config.Serving = d.node.Serving
	}
	controller := controller.New(config)
	controller.Load(first)
	return controller
}

// begin sets a controller to work. It runs in the loop.
func (d *Daemon) begin(controller *controller.Controller) *controller.Controller {
	for name, connected := range d.drivers {
		controller.SetDriver(name, connected)
	}
	controller.Begin()
	return controller
}

// Handler serves the API.
func (d *Daemon) Handler() http.Handler { return d.service.Handler() }

// Context ends when the daemon cannot go on, and its cause says why.
func (d *Daemon) Context() context.Context { return d.ctx }

// Close stops all work, and leaves every mount as it is.
func (d *Daemon) Close() error {
	d.halt()
	if !d.passive() {
		// Neither is needed for safety. They let a later read say how things stand.
		if err := errors.Join(d.flushJournal(), d.saveNotes(), d.saveRevision()); err != nil {
			d.config.Log.Info("the latest results were not saved", "error", err)
		}
	}
	return d.shut()
}

func (d *Daemon) halt() {
	d.loop.Stop()
	d.stop(nil)
	if d.watcher != nil {
		d.watcher.Close()
	}
	d.background.Wait()
}

func (d *Daemon) shut() error {
	if d.helper != nil {
		d.helper.Close()
	}
	var errs []error
	for _, closer := range d.closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}
