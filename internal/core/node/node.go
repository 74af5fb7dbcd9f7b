package node

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
)

// Config is what a node works with.
type Config struct {
	Name string
	// Root is the root's path, and Boot the kernel's boot ID.
	Root, Boot string
	// RootID, if set, must be the one that the store has for the node.
	RootID  string
	SELinux bool

	Engine  *engine.Engine
	Store   store.Store
	Journal Journal
	Host    Host
	// Compare lists in the store the volumes that only this node knows of.
	Compare func(ctx context.Context, inUse []model.Source) error
	Board   *status.Board
	Log     *slog.Logger
}

// Node connects the planner to the engine. Its methods do not block, and must
// be called where the engine may be touched.
type Node struct {
	config  Config
	drivers map[string]*driver.Connected
	volumes map[string]*volume
	// volumesOf indexes the volumes that have a report for each workload.
	volumesOf map[api.Ref]map[string]bool
	view
	// unwritten holds the volumes whose records differ from the journal's.
	unwritten map[string]bool
	// rebuilding is set from the loss of the journal until the store is read.
	rebuilding    bool
	confirmations uint64
	// listingDue is set by List. listed is the revision of the node's object at the last listing.
	listingDue bool
	listed     model.Revision
	// news is what went wrong in recovery.
	news []string

	work, probes, workloads, chores *engine.Queue
}

// volume is what the node has in memory for one volume.
type volume struct {
	record     *record
	uses       []use
	declared   []use
	attachment *model.Attachment
	orphans    []layout.Point
	reports    []report
	announced  []string
	// intents counts the record's intents, and synced those that are on disk.
	intents, synced uint64
	stored          digest
	// wonAt is the revision at which this process took the hold. fresh stays
	// set until the stage that follows, which need not check the hold again.
	wonAt model.Revision
	fresh bool
	// unused is set while a new record waits for its first write. dropped is the
	// intent that last gave up such a record.
	unused  bool
	dropped uint64
	// suspicions counts the reasons to probe, and probed those that are answered.
	suspicions, probed uint64
	recheck            time.Time
}

// The keys of the queue of chores.
const (
	choreJournal  = "journal"
	choreRegister = "register"
)

// New returns a node that knows nothing. Call Recover next.
func New(config Config) *Node {
	n := &Node{
		config:    config,
		drivers:   map[string]*driver.Connected{},
		volumes:   map[string]*volume{},
		volumesOf: map[api.Ref]map[string]bool{},
		view:      newView(),
		unwritten: map[string]bool{},
	}
	n.work = config.Engine.Queue(n.planVolume)
	n.probes = config.Engine.Queue(n.planProbes)
	n.workloads = config.Engine.Queue(n.planWorkload)
	n.chores = config.Engine.Queue(func(chore string) []engine.Task {
		switch chore {
		case choreJournal:
			return n.planJournal()
		case choreList:
			return n.planListing()
		default:
			return n.planRegistration()
		}
	})
	return n
}

// SetDriver says that a driver has connected or, if d is nil, has gone.
func (n *Node) SetDriver(name string, d *driver.Connected) {
	if _, builtIn := builtin.Lookup(name); d == nil || !builtIn && d.Info.NodeID == "" {
		delete(n.drivers, name)
	} else {
		n.drivers[name] = d
	}
	n.chores.Mark(choreRegister)
	for _, id := range n.ids() {
		if v := n.volumes[id]; n.desired(id, v).source(v.record).Driver == name {
			n.work.Reset(id)
			n.suspect(id) // a driver's FUSE mounts die with it
		}
	}
}

// Audit looks for what raises no event. It probes every volume but those whose
// points in the Checklist have all just been found healthy.
func (n *Node) Audit(healthy map[string]bool) {
	for _, id := range n.ids() {
		v := n.volumes[id]
		if v.record != nil && v.record.has(func(t target) bool { return t.Use.Republish }) {
			v.record = v.record.clone()
			for i := range v.record.Targets {
				v.record.Targets[i].refresh = v.record.Targets[i].Use.Republish
			}
			n.work.Mark(id)
		}
		if !healthy[id] {
			n.suspect(id)
		}
	}
}

func (n *Node) ids() []string { return sortedKeys(n.volumes) }

func (n *Node) volume(id string) *volume {
	if n.volumes[id] == nil {
		n.volumes[id] = &volume{}
	}
	return n.volumes[id]
}

func (n *Node) situation(id string, v *volume) situation {
	s := situation{desired: n.desired(id, v)}
	s.boot, s.durable = n.config.Boot, v.synced == v.intents
	s.dropping = v.synced < v.dropped
	// A release that is in flight may yet take the hold away.
	s.won = s.held() && v.wonAt == n.mirror.Revision(n.attachmentKey(id)) && !n.work.Running(id)
	if d := n.drivers[s.source(v.record).Driver]; d != nil {
		s.driver = &d.Info
	}
	// A point that a record has come to cover is that record's to remove.
	v.orphans = slices.DeleteFunc(v.orphans, v.record.covers)
	s.orphans = v.orphans
	return s
}

func (n *Node) planVolume(id string) []engine.Task {
	v := n.volumes[id]
	if v == nil {
		return nil
	}
	s := n.situation(id, v)
	s.unused = v.record == nil && len(s.orphans) == 0 || v.unused && !s.durable
	if next := intend(s, v.record); next != v.record {
		v.fresh, v.wonAt = v.record == nil, 0
		if n.setIntent(id, v, next); next == nil && s.unused {
			v.dropped = v.intents
		}
		s, v.unused = n.situation(id, v), s.unused
	} else {
		v.unused = s.unused
	}
	var tasks []engine.Task
	for _, step := range plan(s, v.record) {
		task := n.task(id, v, s, step)
		if !s.durable {
			task.Run = nil
		}
		tasks = append(tasks, task)
	}
	if len(tasks) == 0 && n.unwritten[id] {
		n.chores.Mark(choreJournal)
	}
	if s.known() && s.node.Reporting() {
		n.chores.Mark(choreRegister)
	}
	n.setReports(id, v, s)
	if v.record == nil && v.attachment == nil && len(v.uses)+len(v.declared)+len(v.orphans) == 0 && s.durable && !n.work.Running(id) {
		delete(n.volumes, id)
	}
	return tasks
}
