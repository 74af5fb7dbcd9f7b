package api

import "time"

// Usage says how full a volume is. It is measured on request, by the node that
// is asked.
type Usage struct {
	State UsageState `json:"state"`
	// Used is in bytes, and set if the state is measured or partial.
	Used *int64 `json:"used,omitempty"`
	// Available is what can still be written, for a volume with a limit of its own.
	Available *int64 `json:"available,omitempty"`
	// Inodes is set if the volume has a limit on them.
	Inodes *Inodes `json:"inodes,omitempty"`
	// Measured is set if the figures are those of an earlier count, which ended then.
	Measured time.Time `json:"measured,omitzero"`
	// Reason says why the state is not measured.
	Reason string `json:"reason,omitempty"`
	// Health is set if the volume's driver reports it.
	Health *Health `json:"health,omitempty"`

	// Node keeps the volume's data, or else is the node that was asked and has it mounted.
	Node string `json:"node,omitempty"`
	// Image is the path of a disk volume's data, and Directory that of a dir volume's.
	// Only the volume's node gives these, and the Device.
	Image     string `json:"image,omitempty"`
	Directory string `json:"directory,omitempty"`
	Device    string `json:"device,omitempty"`
}

// Inodes counts the files and directories that a filesystem has, and can still have.
type Inodes struct {
	Used      int64 `json:"used"`
	Available int64 `json:"available"`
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
