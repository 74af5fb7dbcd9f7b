// Package controller is the controller. It binds and provisions claims, assigns
// workloads to their nodes, attaches and detaches, and removes each deleted
// object once nothing uses it. Its record is the attachment, in the store.
//
// The package does no I/O and reads no clock: it decides, and hands the engine
// tasks that call the interfaces it was given.
package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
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
	// Serving, if set, vouches for an attachment of this node's, which is then
	// not confirmed with the driver again.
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

// Controller connects the planners to the engine, for one term of leadership.
// Its methods do not block, and must be called where the engine may be touched.
type Controller struct {
	config Config
	queue  *engine.Queue
	view
	read, stopped bool
	unplanned     []string
	unreadable    error
	// noted holds, for each volume, the attachment keys that have a note.
	noted map[string][]string
}

// New returns a controller that does nothing until it has read the store whole.
func New(config Config) *Controller {
	c := &Controller{config: config, view: newView(config.Cluster, config.Node), noted: map[string][]string{}}
	c.queue = config.Engine.Queue(c.plan)
	c.serving, c.recordedSource, c.files = config.Serving, config.Recorded, config.Records
	c.failure, c.remote, c.fencer = c.queue.Failure, config.Remote, config.Fencer
	return c
}

// Stop ends the term. Calls in flight run on, and their outcomes are ignored.
func (c *Controller) Stop() { c.stopped = true }

// Hear takes a batch from a watch of the whole store.
func (c *Controller) Hear(batch store.Batch) {
	if c.read {
		c.take(c.mirror.Heard(batch))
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
		c.unreadable, entries[i] = cmp.Or(c.unreadable, c.update(entry)), store.Entry{}
	}
	if c.config.Elected {
		for key := range c.attachments {
			c.unsure[key] = true
		}
	}
}

// Begin plans all that was loaded.
func (c *Controller) Begin() {
	if c.read = true; c.unreadable != nil {
		c.resign(c.unreadable)
		return
	}
	c.unplanned = append(c.mirror.Keys(), fenceKey)
	c.planBacklog()
}

// backlogKey is planned until all that was loaded has been.
const backlogKey = "#backlog"

// planBacklog has a new leader look at a large store in parts, so that its node
// and new work do not wait for seconds behind that.
func (c *Controller) planBacklog() {
	const part = 2000
	n := len(c.unplanned)
	if c.config.Elected && n > part {
		n = part
		c.queue.MarkAt(backlogKey, c.config.Engine.Now().Add(time.Millisecond))
	}
	c.mark(slices.Clip(c.unplanned[:n]))
	if c.unplanned = c.unplanned[n:]; len(c.unplanned) == 0 {
		c.unplanned = nil
	}
}

// SetDriver says that a driver has connected or, if d is nil, has gone.
func (c *Controller) SetDriver(name string, d *driver.Connected) {
	if c.connected[name] = d; d == nil {
		delete(c.connected, name)
	}
	if !c.read {
		return
	}
	c.mark(c.closure(driverTopic(name), unboundTopic))
	for _, key := range c.users(driverTopic(name)) {
		c.queue.Reset(c.planKey(key))
	}
}

func (c *Controller) take(entries []store.Entry) {
	wasPaused := c.paused() != ""
	var touched, changed []string
	for _, entry := range entries {
		before := c.links[entry.Key]
		if err := c.update(entry); err != nil {
			c.resign(err)
			return
		}
		// A node has brought back what the store lost, so an earlier leader knew of it.
		if a := c.attachments[entry.Key]; a != nil && a.Held && before == nil && c.config.Elected {
			c.unsure[entry.Key] = true
		}
		for _, link := range before {
			if c.linked[link] == nil {
				delete(c.foreign, link)
			}
		}
		touched = append(append(touched, before...), c.links[entry.Key]...)
		changed = append(append(changed, entry.Key), c.alsoAffected(entry)...)
		if entry.Value == nil && c.planKey(entry.Key) == entry.Key {
			c.config.Board.Remove(entry.Key)
		}
	}
	if wasPaused != (c.paused() != "") {
		changed = c.mirror.Keys()
	}
	if c.fencer.PowerOff != nil && len(c.silentSince) > 0 {
		touched = append(touched, fenceKey)
	}
	c.mark(append(c.closure(changed...), touched...))
	for _, entry := range entries {
		if model.Parse(entry.Key).Kind == api.KindSecret {
			for _, key := range c.users(credentialTopic(entry.Key)) {
				c.queue.Reset(c.planKey(key))
			}
		}
	}
}

// mark has the keys planned, and whatever awaits them.
func (c *Controller) mark(keys []string) {
	for _, key := range append(keys, c.awaits.release(keys)...) {
		c.queue.Mark(c.planKey(key))
		// A volume that is wanted and has no attachment yet is reached only this way.
		if a := c.assignments[key]; a != nil {
			for _, use := range a.Uses {
				if !use.Source.Traits().NodeLocal {
					c.queue.Mark(volumeTopic(use.Source.ID()))
				}
			}
		}
	}
}

// planKey is the key under which changes to a stored key are planned.
func (c *Controller) planKey(key string) string {
	switch at := model.Parse(key); at.Kind {
	case model.KindAssignment:
		return model.Key(api.Ref{Kind: api.KindWorkload, Namespace: at.Namespace, Name: at.Name})
	case api.KindAttachment, model.KindTombstone:
		return volumeTopic(at.Name)
	default:
		return key
	}
}

func (c *Controller) plan(key string) []engine.Task {
	if !c.read || c.stopped {
		return nil
	}
	var d decision
	c.now = c.config.Engine.Now()
	if id, ok := strings.CutPrefix(key, volumeTopic("")); ok {
		d = c.planAttachments(id)
		c.forgetNotes(id, d.notes)
	} else if name, ok := strings.CutPrefix(key, listingKey("")); ok {
		d = c.planListing(name)
	} else if key == backlogKey {
		c.planBacklog()
	} else if key == fenceKey {
		d = c.planFences()
	} else {
		d = c.planObject(key)
	}
	if !d.again.IsZero() {
		c.queue.MarkAt(key, d.again)
	}
	for _, note := range d.notes {
		if _, exists := c.config.Board.Get(note.key); !exists && note.idle() {
			continue
		}
		note.Revision = c.mirror.Revision(note.key)
		c.config.Board.Set(note.key, note.Note, c.config.Engine.Now())
	}
	c.awaits.setLinks(key, d.await)
	for _, other := range d.wake {
		c.queue.Mark(c.planKey(other))
	}
	tasks := make([]engine.Task, len(d.steps))
	for i, s := range d.steps {
		tasks[i] = c.task(s)
	}
	return tasks
}

func (v *view) planObject(key string) decision {
	if v.mirror.Revision(key) == 0 {
		return decision{}
	}
	switch ref := model.Parse(key).Ref; ref.Kind {
	case api.KindWorkload:
		return v.planWorkload(key)
	case api.KindClaim:
		return v.planClaim(key)
	case api.KindVolume:
		return v.planVolume(key)
	case api.KindSecret, api.KindConfigMap:
		return v.planDependency(key, v.data[key].Deleted)
	case api.KindNode:
		return v.planNode(key)
	case api.KindClass:
		return v.planDependency(key, v.classes[key].Deleted)
	case api.KindDriver:
		return v.planDependency(key, v.settings[key].Deleted)
	default:
		return decision{}
	}
}

// forgetNotes removes the notes on attachments that are neither there nor wanted.
func (c *Controller) forgetNotes(id string, notes []note) {
	current := make(map[string]bool, len(notes))
	keys := make([]string, len(notes))
	for i, note := range notes {
		current[note.key], keys[i] = true, note.key
	}
	for _, key := range c.noted[id] {
		if !current[key] {
			c.config.Board.Remove(key)
			delete(c.confirmed, key)
			delete(c.unsure, key)
		}
	}
	if c.noted[id] = keys; len(keys) == 0 {
		delete(c.noted, id)
	}
}

// task makes a step's call, if it has one, and then its writes, each provided
// that the controller leads and that all the step rests on is as it was planned.
func (c *Controller) task(s step) engine.Task {
	var (
		revision model.Revision
		unknown  error
	)
	txn := c.mirror.Txn(s.put, s.read...)
	task := engine.Task{Step: s.name, Lane: s.lane, Locks: s.locks, Commits: s.call == nil}
	task.Run = func(ctx context.Context) (err error) {
		if s.call != nil {
			// A driver cannot tell who leads, and a call may come long after what allowed it.
			if _, err = c.config.Store.Commit(ctx, store.Txn{If: txn.If}); err != nil {
				return err
			}
			if txn.Put, err = s.call(ctx, c.config.Store); err != nil || len(txn.Put) == 0 {
				return err
			}
		}
		revision, err = c.config.Store.Commit(ctx, txn)
		if err != nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrRefused) {
			unknown = err
		}
		return err
	}
	task.Done = func(err error) {
		switch {
		case c.stopped:
		case unknown != nil:
			c.resign(unknown)
		case err == nil:
			c.take(c.mirror.Wrote(txn, revision))
			if s.then != nil {
				c.mark(c.closure(s.then()...))
			}
		default:
			if s.attaches != "" && !errors.Is(err, store.ErrConflict) {
				c.unsure[s.attaches] = true
			}
			c.mark(c.closure(s.failed...))
		}
	}
	return task
}

func (c *Controller) resign(err error) {
	if !c.stopped {
		c.Stop()
		c.config.Resign(err)
	}
}
