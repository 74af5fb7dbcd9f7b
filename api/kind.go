package api

import "slices"

// Kind names a type of object.
type Kind string

// The kinds of object. Attachments, nodes and trash are made by belay alone.
const (
	KindWorkload   Kind = "workload"
	KindClaim      Kind = "claim"
	KindVolume     Kind = "volume"
	KindClass      Kind = "class"
	KindDriver     Kind = "driver"
	KindSecret     Kind = "secret"
	KindConfigMap  Kind = "configmap"
	KindAttachment Kind = "attachment"
	KindNode       Kind = "node"
	KindTrash      Kind = "trash"
)

// Objects is a set of objects that is applied whole or not at all.
type Objects struct {
	Drivers    []Driver   `json:"drivers,omitempty"`
	Classes    []Class    `json:"classes,omitempty"`
	Secrets    []Data     `json:"secrets,omitempty"`
	ConfigMaps []Data     `json:"configMaps,omitempty"`
	Volumes    []Volume   `json:"volumes,omitempty"`
	Claims     []Claim    `json:"claims,omitempty"`
	Workloads  []Workload `json:"workloads,omitempty"`
}

// kindRow is all that is the same for every object of a kind.
type kindRow struct {
	kind       Kind
	plural     string
	namespaced bool
	// list is the kind's field of Objects, and nil for a kind that belay alone makes.
	list objectList
}

// kinds has each kind before those that may use it.
var kinds = []kindRow{
	{KindDriver, "drivers", false, listOf[Driver](func(o *Objects) *[]Driver { return &o.Drivers })},
	{KindClass, "classes", false, listOf[Class](func(o *Objects) *[]Class { return &o.Classes })},
	{KindSecret, "secrets", true, listOf[Data](func(o *Objects) *[]Data { return &o.Secrets })},
	{KindConfigMap, "configmaps", true, listOf[Data](func(o *Objects) *[]Data { return &o.ConfigMaps })},
	{KindVolume, "volumes", false, listOf[Volume](func(o *Objects) *[]Volume { return &o.Volumes })},
	{KindClaim, "claims", true, listOf[Claim](func(o *Objects) *[]Claim { return &o.Claims })},
	{KindWorkload, "workloads", true, listOf[Workload](func(o *Objects) *[]Workload { return &o.Workloads })},
	{KindAttachment, "attachments", false, nil},
	{KindNode, "nodes", false, nil},
	{KindTrash, "trash", true, nil},
}

// Kinds returns every kind, each before those that may use it.
func Kinds() []Kind {
	all := make([]Kind, len(kinds))
	for i, row := range kinds {
		all[i] = row.kind
	}
	return all
}

func (k Kind) row() kindRow {
	if i := slices.IndexFunc(kinds, func(row kindRow) bool { return row.kind == k }); i >= 0 {
		return kinds[i]
	}
	return kindRow{kind: k, plural: string(k) + "s"}
}

// Namespaced reports whether objects of this kind live in a namespace.
func (k Kind) Namespaced() bool { return k.row().namespaced }

// Plural is the kind's name in routes.
func (k Kind) Plural() string { return k.row().plural }

// Declared reports whether users apply objects of this kind.
func (k Kind) Declared() bool { return k.row().list != nil }

// Refs names every object in the set, each before those that may use it.
func (o Objects) Refs() []Ref {
	var refs []Ref
	o.Pick(func(ref Ref) bool {
		refs = append(refs, ref)
		return false
	})
	return refs
}

// Pick returns the objects for which keep is true. It asks in the order of Refs.
func (o Objects) Pick(keep func(Ref) bool) Objects {
	var picked Objects
	picked.add(o, keep)
	return picked
}

// Add appends the objects of another set.
func (o *Objects) Add(other Objects) { o.add(other, func(Ref) bool { return true }) }

func (o *Objects) add(other Objects, keep func(Ref) bool) {
	for _, row := range kinds {
		if row.list != nil {
			row.list.copy(o, &other, row.kind, keep)
		}
	}
}

// objectList is a listOf any type.
type objectList interface {
	copy(to, from *Objects, kind Kind, keep func(Ref) bool)
}

// listOf finds one field of Objects.
type listOf[T interface{ Ref(Kind) Ref }] func(*Objects) *[]T

func (field listOf[T]) copy(to, from *Objects, kind Kind, keep func(Ref) bool) {
	for _, object := range *field(from) {
		if keep(object.Ref(kind)) {
			*field(to) = append(*field(to), object)
		}
	}
}
