package plan

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// objects is the store's content, decoded, with the links between its objects.
type objects struct {
	graph
	workloads   table[api.Workload]
	claims      table[model.Claim]
	volumes     table[model.Volume]
	classes     table[api.Class]
	settings    table[api.Driver]
	data        table[api.Meta] // secrets and config maps, without their values
	nodes       table[model.Node]
	members     table[model.Member]
	assignments table[model.Assignment]
	attachments table[model.Attachment]
	tombstones  table[model.Tombstone]
	clusters    table[model.Cluster]

	kinds []kindTable
}

type kindTable struct {
	kind  api.Kind
	table anyTable
}

// init lists the kinds of object that the controller reads, each with what its
// objects link to. A kind with decisions of its own also has a case in Plan.
func (o *objects) init() {
	o.graph = newGraph()
	data := o.data.init(o.graph, nil)
	o.kinds = []kindTable{
		{api.KindWorkload, o.workloads.init(o.graph, workloadLinks)},
		{api.KindClaim, o.claims.init(o.graph, claimLinks)},
		{api.KindVolume, o.volumes.init(o.graph, volumeLinks)},
		{api.KindClass, o.classes.init(o.graph, classLinks)},
		{api.KindDriver, o.settings.init(o.graph, nil)},
		{api.KindSecret, data},
		{api.KindConfigMap, data},
		{api.KindNode, o.nodes.init(o.graph, nodeLinks)},
		{kindMember, o.members.init(o.graph, nil)},
		{model.KindAssignment, o.assignments.init(o.graph, assignmentLinks)},
		{api.KindAttachment, o.attachments.init(o.graph, attachmentLinks)},
		{model.KindTombstone, o.tombstones.init(o.graph, tombstoneLinks)},
		{model.KindCluster, o.clusters.init(o.graph, nil)},
	}
}

const kindMember api.Kind = "member"

func kindOf(key string) api.Kind {
	if strings.HasPrefix(key, model.MembersPrefix) {
		return kindMember
	}
	return model.Parse(key).Kind
}

// file decodes an entry into its table, and passes over a key of any other kind.
// That is safe because a kind that an older controller could harm is stored only
// once the store's format has risen, and such a controller then refuses to lead.
func (o *objects) file(kind api.Kind, entry Entry) error {
	for _, each := range o.kinds {
		if each.kind == kind {
			return each.table.file(entry)
		}
	}
	return nil
}

// keys returns those of all objects, sorted.
func (o *objects) keys() []string {
	var keys []string
	for _, each := range o.kinds {
		keys = slices.AppendSeq(keys, each.table.keys())
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// table holds the objects of one kind by key. They are replaced, and never changed.
type table[T any] struct {
	byKey   map[string]*T
	graph   graph
	linksOf func(*T) []string
}

type anyTable interface {
	file(Entry) error
	keys() iter.Seq[string]
}

func (t *table[T]) init(g graph, linksOf func(*T) []string) anyTable {
	*t = table[T]{byKey: map[string]*T{}, graph: g, linksOf: linksOf}
	return t
}

func (t *table[T]) file(entry Entry) error {
	object, err := model.Decode[T](entry.Key, entry.Value)
	if object == nil {
		delete(t.byKey, entry.Key)
		t.graph.setLinks(entry.Key, nil)
		return err
	}
	t.byKey[entry.Key] = object
	if t.linksOf != nil {
		t.graph.setLinks(entry.Key, t.linksOf(object))
	}
	return nil
}

func (t *table[T]) get(key string) *T      { return t.byKey[key] }
func (t *table[T]) has(key string) bool    { return t.byKey[key] != nil }
func (t *table[T]) keys() iter.Seq[string] { return maps.Keys(t.byKey) }
func (t *table[T]) sortedKeys() []string   { return slices.Sorted(t.keys()) }

// linkedTo returns the objects that link to a key or topic, in the order of their keys.
func (t *table[T]) linkedTo(key string) []*T {
	var keys []string
	for user := range t.graph.linked[key].all {
		if t.has(user) {
			keys = append(keys, user)
		}
	}
	slices.Sort(keys)
	found := make([]*T, len(keys))
	for i, key := range keys {
		found[i] = t.byKey[key]
	}
	return found
}
