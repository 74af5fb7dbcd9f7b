package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// Config is what stays the same for as long as a controller leads.
type Config struct {
	// Cluster goes into the names of provisioned volumes.
	Cluster string
	// Node is the node that the controller runs on.
	Node string
	// Elected is set where an earlier leader may still have calls in flight.
	Elected bool
	// Remote is set if the node-local drivers of other nodes can be called.
	Remote bool
	// Fences is set if a node can be powered off, once it has been silent for FenceAfter.
	Fences     bool
	FenceAfter time.Duration
}

// View is all that plans are made from: the store's objects, and what this
// controller has seen for itself. It is not safe for concurrent use.
type View struct {
	config  Config
	started bool

	objects
	// revisions has those of the secrets and config maps, whose changes nodes are told of.
	revisions map[string]model.Revision
	// drivers has those that are connected on this node.
	drivers map[string]*model.DriverInfo
	// present has the nodes that are in touch with the store. It is nil until that is known.
	present map[string]bool

	// failures has, by key and step name, the steps whose last try failed.
	failures map[string]map[string]*Failure
	// confirmed has the attachments that a driver has confirmed to this
	// controller. All others are uncertain, whatever their phase.
	confirmed map[string]bool
	// unsure has the attachments for which an attach may yet land.
	unsure map[string]bool
	// auditDue has the listings and tombstones that an audit has asked for.
	auditDue map[string]bool
	// foreign reports, by volume topic, the listed attachments that belay did not make.
	foreign map[string]string

	// awaits links each planned key to what it last said that it waits on.
	awaits graph
	// claimReasons has what each claim waits for, for its workloads to repeat.
	claimReasons map[string]string
	// noted has, by volume topic, the attachments that its last plan spoke of.
	noted map[string][]string
	// silentSince has when each silent node was first found so.
	silentSince map[string]time.Time
}

// NewView returns a view of an empty store.
func NewView(config Config) *View {
	v := &View{
		config:       config,
		revisions:    map[string]model.Revision{},
		drivers:      map[string]*model.DriverInfo{},
		failures:     map[string]map[string]*Failure{},
		confirmed:    map[string]bool{},
		unsure:       map[string]bool{},
		auditDue:     map[string]bool{},
		foreign:      map[string]string{},
		awaits:       newGraph(),
		claimReasons: map[string]string{},
		noted:        map[string][]string{},
		silentSince:  map[string]time.Time{},
	}
	v.init()
	return v
}

// A pause stops every attach, detach and reclaim after the store was restored.
type pause uint8

const (
	notPaused pause = iota
	// tellingNodes holds until every node's object has the new epoch.
	tellingNodes
	// awaitingHolds then holds until every node has stated its holds, or is fenced.
	awaitingHolds
)

func (v *View) pause() pause {
	switch cluster := v.cluster(); {
	case cluster != nil && cluster.Paused:
		return tellingNodes
	case v.linked[reportingTopic].size() > 0:
		return awaitingHolds
	default:
		return notPaused
	}
}

// paused says why nothing may be attached, detached or reclaimed, if so.
func (v *View) paused() string {
	switch v.pause() {
	case tellingNodes:
		return "the store was restored, and the nodes are being told; if that was interrupted, run belay cluster restored again"
	case awaitingHolds:
		first := model.Parse(slices.Min(slices.Collect(v.linked[reportingTopic].all))).Node
		return fmt.Sprintf("the store was restored, and node %s has not yet reported its holds; start belay there, or fence it", first)
	default:
		return ""
	}
}

func (v *View) cluster() *model.Cluster { return v.clusters.get(model.ClusterKey) }

func (v *View) nodeNamed(name string) *model.Node { return v.nodes.get(model.NodeKey(name)) }

// fencedSince reports whether a node was fenced after the given term. What it was
// assigned or held in that term then counts for nothing.
func (v *View) fencedSince(name string, term uint64) bool {
	node := v.nodeNamed(name)
	return node != nil && term < node.Term
}

// silent reports whether a node is known to be out of touch with the store.
func (v *View) silent(node string) bool { return v.present != nil && !v.present[node] }

func (v *View) settingsOf(driver string) api.DriverSpec {
	if settings := v.settings.get(settingsKey(driver)); settings != nil {
		return settings.Spec
	}
	return api.DriverSpec{}
}

// failure returns that of a step which has failed and not since succeeded.
func (v *View) failure(key, step string) *Failure { return v.failures[key][step] }

// cannotCall says why a driver's controller service cannot be called, if so. For a
// node-local volume that is the service on the given node; for others, node is empty.
func (v *View) cannotCall(driver, node string) string {
	switch info := v.drivers[driver]; {
	case info == nil:
		return notConnected(driver, v.config.Node)
	case info.NeedsController:
		return "the controller service of " + notConnected(driver, v.config.Node)
	case node != "" && node != v.config.Node && !v.config.Remote:
		return fmt.Sprintf("the volume is on node %s, which is not part of this store", node)
	default:
		return ""
	}
}

func notConnected(driver, node string) string {
	return fmt.Sprintf("driver %s is not connected on node %s; start it with its socket in the root's drivers directory", driver, node)
}
