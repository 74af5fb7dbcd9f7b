// Package finding holds what the doctor's checks report.
package finding

// Severity is how bad a finding is.
type Severity string

// An Error is losing data or blocking work now; a Warning may come to.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one problem.
type Finding struct {
	// Code is stable: scripts and alerts match on it.
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	Path     string   `json:"path"`
	// Message gives the cause, and Fix what a person can do about it.
	Message string `json:"message"`
	Fix     string `json:"fix"`

	// Steps is what --fix did, in order, or in a dry run what it would do.
	Steps []string `json:"steps,omitempty"`
	// Repaired means that --fix cleared it, so that it is a problem no longer.
	Repaired bool `json:"repaired,omitempty"`
	// Unrepaired is why --fix left it alone, or stopped.
	Unrepaired string `json:"unrepaired,omitempty"`
}
