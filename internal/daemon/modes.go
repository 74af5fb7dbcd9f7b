package daemon

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/daemon/heap"
	"github.com/belay-storage/belay/internal/daemon/manifestdir"
	"github.com/belay-storage/belay/internal/driver/trash"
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

const (
	defaultAudit = time.Minute
	// settleLimit bounds the work that one command does beyond its own.
	settleLimit = 30 * time.Second
	// directoryFile is what is remembered of the watched directory.
	directoryFile = "manifests.json"
)

func (d *Daemon) start(ctx context.Context) error {
	switch d.config.Mode {
	case Passive:
		return d.startPassive(ctx)
	case Once:
		return d.startOnce(ctx)
	default:
		return d.startServing(ctx)
	}
}

func (d *Daemon) startPassive(ctx context.Context) error {
	d.machine.AwaitDrivers(ctx)
	if err := d.backend.Read(ctx); err != nil {
		return err
	}
	d.machine.Loop.Rehearse()
	return nil
}

func (d *Daemon) startOnce(ctx context.Context) error {
	m := d.machine
	d.directory = d.openDirectory()
	var relief sync.WaitGroup
	relief.Go(m.RelieveTrash)
	m.AwaitDrivers(ctx)
	err := d.backend.Start(ctx)
	relief.Wait()
	if err != nil {
		return err
	}
	d.logFindings()
	if m.Identity.Manifests == "" {
		m.Loop.Do(m.Loop.Engine().Suspend)
	}
	m.Loop.Start()
	if d.directory != nil {
		d.directory.Once(ctx)
	}
	m.Sweep()
	if m.Reap(ctx) {
		d.Settle(ctx) // the command may need what a killed run still has
	}
	return nil
}

func (d *Daemon) startServing(ctx context.Context) error {
	m := d.machine
	if keep := d.config.TrashTime; keep != nil {
		if err := trash.SetTime(m.Path, *keep); err != nil {
			return err
		}
	}
	d.directory = d.openDirectory()
	if err := d.backend.Serve(ctx); err != nil {
		return err
	}
	d.logFindings()
	m.Loop.Start()
	if d.directory != nil {
		m.Go(func() { d.directory.Run(m.Ctx) })
	}
	m.StartAudits(cmp.Or(d.config.Audit, defaultAudit))
	if len(m.Etcd.Endpoints) > 0 {
		m.Go(func() { m.ReportPools(cmp.Or(d.config.Audit, defaultAudit)) })
	}
	m.Go(func() { m.Every(heap.TrimEvery, new(heap.Trimmer).Trim) })
	return nil
}

func (d *Daemon) logFindings() {
	for _, finding := range d.machine.Findings {
		d.config.Log.Warn(finding)
	}
}

// openDirectory returns the source that follows the watched directory, or that lets
// go of one which was dropped. It is nil if the root never had one.
func (d *Daemon) openDirectory() *manifestdir.Source {
	m := d.machine
	state := filepath.Join(m.Path, directoryFile)
	if _, err := os.Lstat(state); m.Identity.Manifests == "" && d.config.Manifests == nil && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return manifestdir.New(manifestdir.Config{Dir: m.Identity.Manifests, Node: m.Identity.Node, State: state, Log: m.Log, Target: m.Service})
}

// resume lets a single command's daemon call drivers. That is put off until a request
// waits, and until the command's change has reached the node, so that the node does
// not first set up again what the command is about to delete.
func (d *Daemon) resume(ctx context.Context) {
	if d.config.Mode == Once {
		d.resumed.Do(func() {
			d.awaitRest(ctx)
			d.machine.Loop.Do(d.machine.Loop.Engine().Resume)
		})
	}
}

// Settle waits until all that can be done now has been, or is stalled.
func (d *Daemon) Settle(ctx context.Context) {
	d.resume(ctx)
	d.awaitRest(ctx)
	if d.machine.Reap(ctx) {
		d.awaitRest(ctx)
	}
}

func (d *Daemon) awaitRest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	defer context.AfterFunc(d.machine.Ctx, cancel)()
	d.backend.AwaitRest(ctx)
}
