package node

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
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
	// volumesOf indexes, by workload, the volumes whose progress mentions it.
	volumesOf map[api.Ref]map[string]bool
	// outcomes counts the calls that have ended.
	outcomes uint64

	// These are the node's copy of its part of the store.
	mirror      *store.Mirror
	storeID     string
	self        *model.Node
	assignments map[api.Ref]*model.Assignment
	connection  connection
	// storeOlder is set while the store is [plan.Older], which outlasts a connection.
	storeOlder bool
	// listingDue is set by List. listed is the revision of the node's object at the last listing.
	listingDue bool
	listed     model.Revision

	// unwritten holds the volumes whose records differ from the journal's.
	unwritten map[string]bool
	// journalLost is set from the loss of records until the store is read.
	journalLost      bool
	recoveryWarnings []string

	// The engine's queues are keyed by volume, by volume, by assignment, and by the keys below.
	volumeWork, probeWork, workloadWork, nodeWork *engine.Queue
}

// The keys of the work that is for the node as a whole.
const (
	// workJournal writes the journal.
	workJournal = "journal"
	// workRegister writes the node's own object.
	workRegister = "register"
	// workList compares the node's data and records with the store.
	workList = "list"
)

// New returns a node that knows nothing. Call Recover next.
func New(config Config) *Node {
	n := &Node{
		config:      config,
		drivers:     map[string]*driver.Connected{},
		volumes:     map[string]*volume{},
		volumesOf:   map[api.Ref]map[string]bool{},
		mirror:      store.NewMirror(),
		assignments: map[api.Ref]*model.Assignment{},
		connection:  connection{state: plan.Unreachable, reason: "the store has not been read yet"},
		unwritten:   map[string]bool{},
	}
	n.volumeWork = config.Engine.Queue(n.planVolume)
	n.probeWork = config.Engine.Queue(n.planProbes)
	n.workloadWork = config.Engine.Queue(n.planWorkload)
	n.nodeWork = config.Engine.Queue(func(key string) []engine.Task {
		switch key {
		case workJournal:
			return n.planJournal()
		case workList:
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
	n.nodeWork.Mark(workRegister)
	for _, id := range n.ids() {
		v := n.volumes[id]
		if desired := n.desired(id, v); desired.Source(v.record).Driver == name {
			n.volumeWork.Reset(id)
			n.askForProbe(id) // a driver's FUSE mounts die with it
		}
	}
}

// Audit looks for what raises no event. It probes every volume but those whose
// mounts in the Checklist have all just been found healthy.
func (n *Node) Audit(healthy map[string]bool) {
	for _, id := range n.ids() {
		v := n.volumes[id]
		if next := v.record.WithRepublish(); next != v.record {
			v.record = next
			n.volumeWork.Mark(id)
		}
		if !healthy[id] {
			n.askForProbe(id)
		}
	}
	if n.self != nil && n.self.LacksPool() {
		n.List()
	}
}

func (n *Node) ids() []string { return sortedKeys(n.volumes) }

// volume returns the volume with that ID, which is added if it is new.
func (n *Node) volume(id string) *volume {
	if n.volumes[id] == nil {
		n.volumes[id] = &volume{}
	}
	return n.volumes[id]
}

func (n *Node) markAll() {
	n.nodeWork.Mark(workRegister)
	n.nodeWork.Mark(workList)
	for _, id := range n.ids() {
		n.volumeWork.Mark(id)
	}
	for _, workload := range slices.SortedFunc(maps.Keys(n.assignments), model.CompareRefs) {
		n.markWorkload(workload)
	}
}

// sortedKeys keeps the order of maps out of a run, so that a seed replays it.
func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
