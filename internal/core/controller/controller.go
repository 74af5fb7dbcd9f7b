// Package controller binds and provisions claims, assigns workloads to their nodes,
// attaches and detaches, and removes each deleted object once nothing uses it.
//
// Package plan makes the decisions. This one tells it what happens, and hands the
// engine tasks that carry its steps out on the store and the drivers.
package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
)

// Config is what a controller works with.
type Config struct {
	// Cluster goes into the names of provisioned volumes.
	Cluster string
	// Node is the node that the controller runs on.
	Node string

	Engine *engine.Engine
	Store  store.Store
	Board  *status.Board
	// Records takes the records of the volumes that are made from this node.
	Records records.Files
	// Elected is set where an earlier leader may still have calls in flight.
	Elected bool
	Fencer  Fencer
	// Serving, if set, reports whether this node has a volume mounted and in order.
	// Its attachment here is then not confirmed with the driver again.
	Serving func(volumeID string) bool
	// Recorded, if set, returns a volume as this node's journal has it.
	Recorded func(volumeID string) model.Source
	// Remote, if set, returns a node-local driver of another node.
	Remote func(node, name string) driver.Driver
	// Resign is called when the controller has stopped itself, because it can no
	// longer know what the store holds. Its successor's first read must come
	// after anything that this one can still write.
	Resign func(error)
}

// Fencer lets the controller power a silent node off.
type Fencer struct {
	// After is how long a node must have been silent.
	After time.Duration
	// PowerOff succeeds only once the node is off.
	PowerOff func(ctx context.Context, node string) error
}

// Controller connects the planner to the engine, for as long as this node leads.
// Its methods do not block, and must be called where the engine may be touched.
type Controller struct {
	config  Config
	view    *plan.View
	queue   *engine.Queue
	mirror  *store.Mirror
	drivers map[string]*driver.Connected

	begun, stopped bool
	// loadError is the first entry that Load could not read.
	loadError error
	// backlog has the keys that were loaded and have not been planned yet.
	backlog []string
}

// New returns a controller that does nothing until it has read the store whole.
func New(config Config) *Controller {
	c := &Controller{config: config, mirror: store.NewMirror(), drivers: map[string]*driver.Connected{}}
	c.view = plan.NewView(plan.Config{
		Cluster: config.Cluster, Node: config.Node, Elected: config.Elected, Remote: config.Remote != nil,
		Fences: config.Fencer.PowerOff != nil, FenceAfter: config.Fencer.After,
	})
	c.queue = config.Engine.Queue(c.plan)
	return c
}

// Stop ends the controller's work. Calls in flight run on, and their outcomes are ignored.
func (c *Controller) Stop() { c.stopped = true }

// Hear takes a batch from a watch of the whole store.
func (c *Controller) Hear(batch store.Batch) {
	if c.begun {
		c.update(c.mirror.Heard(batch))
		return
	}
	batch.Entries = slices.Clone(batch.Entries)
	c.Load(batch)
	c.Begin()
}

// Load takes the first batch in place of Hear. That can take seconds, and it
// touches no engine, so it may run beside one while nothing else has the controller.
// It empties the batch's entries as it goes, so that the store is not held twice.
func (c *Controller) Load(batch store.Batch) {
	entries := c.mirror.Heard(batch)
	clear(batch.Entries)
	for i, entry := range entries {
		c.loadError = cmp.Or(c.loadError, c.view.Load(plan.Entry(entry)))
		entries[i] = store.Entry{}
	}
}

// Begin plans all that was loaded.
func (c *Controller) Begin() {
	c.begun = true
	if c.loadError != nil {
		c.resign(c.loadError)
		return
	}
	c.backlog = c.view.Start()
	c.planBacklog()
}

// SetDriver says that a driver has connected or, if d is nil, has gone.
func (c *Controller) SetDriver(name string, d *driver.Connected) {
	if d == nil {
		delete(c.drivers, name)
		c.mark(c.view.SetDriver(name, nil))
		return
	}
	c.drivers[name] = d
	c.mark(c.view.SetDriver(name, &d.Info))
}

// SetPresent says which nodes are in touch with the store. Until it is called,
// none counts as silent. It may be called between Load and Begin.
func (c *Controller) SetPresent(present map[string]bool) { c.mark(c.view.SetPresent(present)) }

// Audit looks for what raises no event: it compares the attachments with what
// the drivers list, and rechecks the tombstones.
func (c *Controller) Audit() { c.mark(c.view.Audit()) }

// CountVolumes says how many persistent volumes are in each state.
func (c *Controller) CountVolumes() map[api.State]int { return c.view.CountVolumes() }

// backlogKey is planned until the backlog is empty.
const backlogKey = "#backlog"

// planBacklog has a new leader look at a large store in parts, so that its node
// and new work do not wait for seconds behind that.
func (c *Controller) planBacklog() {
	const part = 2000
	keys := c.backlog
	c.backlog = nil
	if c.config.Elected && len(keys) > part {
		keys, c.backlog = keys[:part], keys[part:]
		c.queue.MarkAt(backlogKey, c.config.Engine.Now().Add(time.Millisecond))
	}
	c.mark(c.view.Wake(keys))
}

func (c *Controller) update(entries []store.Entry) {
	changes := make([]plan.Entry, len(entries))
	for i, entry := range entries {
		changes[i] = plan.Entry(entry)
	}
	replan, err := c.view.Update(changes)
	if err != nil {
		c.resign(err)
		return
	}
	for _, entry := range entries {
		// An assignment's note is its node's, and an attachment's lasts while it is wanted.
		if entry.Value == nil && plan.KeyOf(entry.Key) == entry.Key {
			c.config.Board.Remove(entry.Key)
		}
	}
	c.mark(replan)
}

func (c *Controller) mark(replan plan.Replan) {
	for _, key := range replan.Keys {
		c.queue.Mark(key)
	}
	for _, key := range replan.Retry {
		c.queue.Reset(key)
	}
}

// plan is what the engine asks about each marked key.
func (c *Controller) plan(key string) []engine.Task {
	if !c.begun || c.stopped {
		return nil
	}
	if key == backlogKey {
		c.planBacklog()
		return nil
	}
	decision := c.view.Plan(key, c.facts(key))
	c.view.Remember(decision, c.queue.Running(key))
	c.report(decision)
	if !decision.Again.IsZero() {
		c.queue.MarkAt(key, decision.Again)
	}
	c.mark(plan.Replan{Keys: decision.Others})
	tasks := make([]engine.Task, len(decision.Steps))
	for i, step := range decision.Steps {
		tasks[i] = c.task(step)
	}
	return tasks
}

// facts asks the clock and this node for what the plan of a key needs of them.
func (c *Controller) facts(key string) plan.Facts {
	facts := plan.Facts{Now: c.config.Engine.Now()}
	if id, ok := plan.VolumeOf(key); ok && c.config.Serving != nil {
		facts.Serving = c.config.Serving(id)
	}
	if free := c.view.FreeVolumes(key); len(free) > 0 && c.config.Recorded != nil {
		facts.Journal = map[string]model.Source{}
		for _, id := range free {
			if source := c.config.Recorded(id); source.Name != "" {
				facts.Journal[id] = source
			}
		}
	}
	return facts
}

func (c *Controller) report(decision plan.Decision) {
	board := c.config.Board
	for _, key := range decision.Gone {
		board.Remove(key)
	}
	for _, note := range decision.Notes {
		if _, exists := board.Get(note.Key); exists || !note.Redundant() {
			note.Revision = c.mirror.Revision(note.Key)
			board.Set(note.Key, note.Note, c.config.Engine.Now())
		}
	}
}

func (c *Controller) resign(err error) {
	if !c.stopped {
		c.Stop()
		c.config.Resign(err)
	}
}
