package api

// Usage says how full a volume is. It is measured on request, by the node that
// is asked.
type Usage struct {
	State UsageState `json:"state"`
	// Used is in bytes, and set if the state is measured or partial.
	Used *int64 `json:"used,omitempty"`
	// Available is what can still be written, for a volume with a limit of its own.
	Available *int64 `json:"available,omitempty"`
	// Reason says why the state is not measured.
	Reason string `json:"reason,omitempty"`
}

// UsageState says what came of measuring a volume.
type UsageState string

// The states of a Usage.
const (
	UsageMeasured UsageState = "measured"
	// UsagePartial is a count that did not finish. The volume holds at least Used.
	UsagePartial UsageState = "partial"
	// UsageUnknown is a volume that failed or did not answer.
	UsageUnknown UsageState = "unknown"
	// UsageNone is a volume that this node has no way to measure, such as one
	// that is not mounted on it.
	UsageNone UsageState = "none"
)
