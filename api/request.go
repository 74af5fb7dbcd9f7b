package api

// List is the answer to a request for objects.
type List[T any] struct {
	Items []T `json:"items"`
	// Warnings says what is wrong with the node or its store as a whole or, in
	// the answer to a manifest, what belay skipped.
	Warnings []string `json:"warnings,omitempty"`
}

// Action says what a request did to an object, or in a dry run would do.
type Action string

// The actions.
const (
	Created    Action = "created"
	Configured Action = "configured"
	Unchanged  Action = "unchanged"
	// Renamed is a claim, or retained data, under its new name.
	Renamed Action = "renamed"
	// Marked is an object that goes once nothing uses it.
	Marked Action = "marked"
	// Missing is an object that does not exist, and was to be deleted or cannot be made by an apply.
	Missing Action = "missing"

	Drained   Action = "drained"
	Resumed   Action = "resumed"
	Fenced    Action = "fenced"
	Forgotten Action = "forgotten"
)

// Change is what a request did to one object.
type Change struct {
	Ref
	Action Action `json:"action"`
	// Notice is a consequence that the user may not expect.
	Notice string `json:"notice,omitempty"`
	// GrowsTo is set if the request asked for a claim's volume to grow.
	GrowsTo int64 `json:"growsTo,omitempty"`
	// GrowsFrom is, for a resize, the size that the volume had.
	GrowsFrom int64 `json:"growsFrom,omitempty"`
}

// RefsOf names the objects that a request changed, for a wait on them.
func RefsOf(changes []Change) []Ref {
	var refs []Ref
	for _, change := range changes {
		if change.Action != Missing {
			refs = append(refs, change.Ref)
		}
	}
	return refs
}

// Acceptance is what accepting a new disk did for one path.
type Acceptance struct {
	Path string `json:"path"`
	// Was and Now describe the expected filesystem, for people to read.
	Was string `json:"was"`
	Now string `json:"now"`
	// Changed is false if the filesystem was the known one.
	Changed bool `json:"changed"`
}

// Progress is one report on objects that are awaited.
type Progress struct {
	// Pending is empty in the last report.
	Pending []Pending `json:"pending"`
}

// Pending is an object, or one volume of a workload, that is still awaited.
type Pending struct {
	Ref
	Volume string `json:"volume,omitempty"`
	Step   Step   `json:"step,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Refused is as in [Status]. The wait then fails with CodeConflict.
	Refused bool `json:"refused,omitempty"`
}

// Code classifies an error.
type Code string

// The error codes.
const (
	// CodeInvalid is a request that can never succeed as it is.
	CodeInvalid Code = "invalid"
	// CodeNotFound is an object that does not exist.
	CodeNotFound Code = "not-found"
	// CodeConflict is a request that the present state forbids.
	CodeConflict Code = "conflict"
	// CodeNotReady is a volume that is not mounted and verified.
	CodeNotReady Code = "not-ready"
	// CodeUnavailable is a store that cannot be read or written now.
	CodeUnavailable Code = "unavailable"
)

// Error is a refusal by belay. A request that is refused changes nothing,
// unless the code is CodeUnavailable and the message says otherwise.
type Error struct {
	Code Code `json:"code"`
	// Position is FILE:LINE, or FILE, if the fault is in a manifest.
	Position string `json:"position,omitempty"`
	// Ref is the object at fault, if there is one.
	Ref Ref `json:"ref,omitzero"`
	// Field is the path of the field at fault as a manifest spells it, such as
	// spec.volumes[0].name.
	Field string `json:"field,omitempty"`
	// Message gives the cause and the next step.
	Message string `json:"message"`
}

// Error joins the position, the object, the field and the message.
func (e *Error) Error() string {
	text := e.Message
	if e.Field != "" {
		text = e.Field + ": " + text
	}
	if e.Ref.Kind != "" {
		text = e.Ref.String() + ": " + text
	}
	if e.Position != "" {
		text = e.Position + ": " + text
	}
	return text
}
