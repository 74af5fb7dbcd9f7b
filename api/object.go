// Package api holds the types of belay's HTTP API: the objects that users
// declare, what belay reports about them, and its errors.
package api

import "time"

// DefaultNamespace holds the namespaced objects that name no other.
const DefaultNamespace = "default"

// Ref names one object.
type Ref struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String gives the reference as messages write it: "claim db", or "claim
// shop/db" outside the default namespace.
func (r Ref) String() string {
	if r.Namespace == "" || r.Namespace == DefaultNamespace {
		return string(r.Kind) + " " + r.Name
	}
	return string(r.Kind) + " " + r.Namespace + "/" + r.Name
}

// Meta is what every object has. Callers set Namespace and Name; belay sets
// the rest.
type Meta struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// UID tells apart objects that had the same name at different times.
	UID string `json:"uid,omitempty"`
	// Manifest is the watched file that declares the object, as NODE:FILE.
	Manifest string    `json:"manifest,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	// Deleted marks an object that goes once nothing uses it.
	Deleted time.Time `json:"deleted,omitzero"`
}

// Ref names the object, given its kind.
func (m Meta) Ref(kind Kind) Ref { return Ref{Kind: kind, Namespace: m.Namespace, Name: m.Name} }

// State sums up an object in one word.
type State string

// The states. Which of them a kind can be in is said at its type.
const (
	StateWaiting   State = "waiting"
	StateReady     State = "ready"
	StateDeleting  State = "deleting"
	StateBound     State = "bound"
	StateAvailable State = "available"
	StateRetained  State = "retained"
	// StateUnknown is a thing that is mounted while no source explains it, or
	// one whose node is silent. belay leaves it as it is.
	StateUnknown State = "unknown"
	StateDrained State = "drained"
	StateFenced  State = "fenced"
)

// Status is what belay reports about any object. It is ignored when applied.
type Status struct {
	State State `json:"state"`
	// Reason says what the object waits for, and why.
	Reason string `json:"reason,omitempty"`
	// Refused is set if waiting will not change Reason: something else must change first.
	Refused bool `json:"refused,omitempty"`
	// UsedBy lists the objects that keep this one from being deleted.
	UsedBy []Ref `json:"usedBy,omitempty"`
	// Events holds recent changes, oldest first, when one object was asked for.
	Events []Event `json:"events,omitempty"`
}

// Event is one change of an object's state.
type Event struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
}

// Data is a secret or a config map. belay never returns a secret's values.
type Data struct {
	Meta
	Values    map[string][]byte `json:"values,omitempty"`
	Immutable bool              `json:"immutable,omitempty"`
	Status    Status            `json:"status,omitzero"`
}
