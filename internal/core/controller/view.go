package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

// view is all that the planners read: the store's objects by key, the links
// between them, and what this controller has seen for itself.
type view struct {
	cluster, node string
	mirror        *store.Mirror

	workloads   map[string]*api.Workload
	claims      map[string]*model.Claim
	volumes     map[string]*model.Volume
	classes     map[string]*api.Class
	settings    map[string]*api.Driver
	data        map[string]*api.Meta // a secret's values are read only for a call
	nodes       map[string]*model.Node
	assignments map[string]*model.Assignment
	attachments map[string]*model.Attachment
	tombstones  map[string]*model.Tombstone
	identity    map[string]*model.Cluster
	graph
	// awaits links each plan to what it last said that it waits on.
	awaits graph

	now       time.Time
	connected map[string]*driver.Connected
	files     records.Files
	remote    func(node, name string) driver.Driver
	// confirmed holds the attachments that a driver has confirmed to this
	// controller. All others are uncertain, whatever their phase.
	confirmed      map[string]bool
	serving        func(volumeID string) bool
	recordedSource func(volumeID string) model.Source
	// unsure holds those for which an attach may yet land.
	unsure map[string]bool
	// due holds the listings and tombstones that an audit has asked for, and
	// foreign what the listings showed that belay did not attach.
	due     map[string]bool
	foreign map[string]string

	fencer      Fencer
	present     map[string]bool
	silentSince map[string]time.Time
	// reasons holds what each claim waits for, for its workloads to repeat.
	reasons map[string]string
	// failure returns the error of a step that has failed and not since succeeded.
	failure func(key, step string) error
}

func newView(cluster, node string) view {
	return view{
		cluster: cluster, node: node, mirror: store.NewMirror(),
		workloads: map[string]*api.Workload{}, claims: map[string]*model.Claim{}, volumes: map[string]*model.Volume{},
		classes: map[string]*api.Class{}, settings: map[string]*api.Driver{}, data: map[string]*api.Meta{},
		nodes: map[string]*model.Node{}, assignments: map[string]*model.Assignment{}, attachments: map[string]*model.Attachment{},
		graph: newGraph(), awaits: newGraph(),
		connected: map[string]*driver.Connected{}, confirmed: map[string]bool{}, reasons: map[string]string{},
		tombstones: map[string]*model.Tombstone{}, identity: map[string]*model.Cluster{},
		unsure: map[string]bool{}, due: map[string]bool{}, foreign: map[string]string{}, silentSince: map[string]time.Time{},
	}
}

func (v *view) update(entry store.Entry) error {
	switch model.Parse(entry.Key).Kind {
	case api.KindWorkload:
		return file(v, v.workloads, entry, workloadLinks)
	case api.KindClaim:
		delete(v.reasons, entry.Key)
		return file(v, v.claims, entry, claimLinks)
	case api.KindVolume:
		return file(v, v.volumes, entry, volumeLinks)
	case api.KindClass:
		return file(v, v.classes, entry, classLinks)
	case api.KindDriver:
		return file(v, v.settings, entry, nil)
	case api.KindSecret, api.KindConfigMap:
		return file(v, v.data, entry, nil)
	case api.KindNode:
		return file(v, v.nodes, entry, nodeLinks)
	case model.KindAssignment:
		return file(v, v.assignments, entry, assignmentLinks)
	case api.KindAttachment:
		return file(v, v.attachments, entry, attachmentLinks)
	case model.KindTombstone:
		delete(v.due, entry.Key)
		return file(v, v.tombstones, entry, tombstoneLinks)
	case model.KindCluster:
		return file(v, v.identity, entry, nil)
	default:
		return nil
	}
}

func file[T any](v *view, objects map[string]*T, entry store.Entry, linksOf func(*T) []string) error {
	object, err := store.Decode[T](entry)
	var links []string
	if objects[entry.Key] = object; object == nil {
		delete(objects, entry.Key)
	} else if linksOf != nil {
		links = linksOf(object)
	}
	v.setLinks(entry.Key, links)
	return err
}

// among returns those of the objects that link to a key, in the order of theirs.
func among[T any](v *view, objects map[string]*T, key string) []*T {
	var keys []string
	for user := range v.linked[key].all {
		if objects[user] != nil {
			keys = append(keys, user)
		}
	}
	slices.Sort(keys)
	found := make([]*T, len(keys))
	for i, key := range keys {
		found[i] = objects[key]
	}
	return found
}

// paused says why nothing may be attached, detached or reclaimed, if so.
func (v *view) paused() string {
	if cluster := v.identity[model.ClusterKey]; cluster != nil && cluster.Paused {
		return "a new epoch is being begun; if that was interrupted, run belay cluster restored again"
	}
	waiting := v.linked[reportingTopic]
	if waiting.size() == 0 {
		return ""
	}
	first := model.Parse(slices.Min(slices.Collect(waiting.all))).Node
	return fmt.Sprintf("the store was restored, and node %s has not yet reported its holds; start belay there, or fence it", first)
}

func (v *view) nodeNamed(name string) *model.Node { return v.nodes[model.NodeKey(name)] }

// void reports whether a node was fenced after the given term.
func (v *view) void(node string, term uint64) bool {
	return v.nodeNamed(node) != nil && term < v.nodeNamed(node).Term
}

func (v *view) settingsOf(name string) api.DriverSpec {
	if settings := v.settings[settingsKey(name)]; settings != nil {
		return settings.Spec
	}
	return api.DriverSpec{}
}

// failed is the text of the first of a key's steps that has failed, if any has.
func (v *view) failed(key string, steps ...step) string {
	for _, s := range steps {
		if err := v.failure(key, s.name); err != nil {
			return err.Error()
		}
	}
	return ""
}

// controllerOf returns a driver's controller service or, for a node-local
// driver, that of the given node. If there is none it says why.
func (v *view) controllerOf(name, node string) (driver.Driver, string) {
	d := v.connected[name]
	switch {
	case d == nil:
		return nil, notOnNode(name, v.node)
	case d.Info.NeedsController:
		return nil, fmt.Sprintf("the controller service of driver %s is not connected on node %s; start it with its socket in the root's drivers directory", name, v.node)
	case node == "" || node == v.node:
		return records.Keep(name, d.Driver, v.files), ""
	case v.remote == nil:
		return nil, fmt.Sprintf("the volume is on node %s, which is not part of this store", node)
	default:
		return v.remote(node, name), ""
	}
}

// missingSecret names the first of the secrets that does not exist, if any.
func (v *view) missingSecret(d *decision, refs ...api.Ref) string {
	for _, key := range secretKeys(refs...) {
		if v.data[key] == nil {
			d.await = append(d.await, key)
			return fmt.Sprintf("%s does not exist; apply it", model.Parse(key).Ref)
		}
	}
	return ""
}
