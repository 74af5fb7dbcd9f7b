package api

// Growth is a claim's latest request for more room, while that is not met.
type Growth struct {
	State GrowthState `json:"state"`
	// Size is what was asked for.
	Size int64 `json:"size"`
	// Reason says what the growth waits for or why it failed, and what to do.
	Reason string `json:"reason,omitempty"`
}

// GrowthState says how a Growth stands.
type GrowthState string

// The states of a Growth.
const (
	// GrowthRunning goes on by itself.
	GrowthRunning GrowthState = "running"
	// GrowthDeferred goes on once the volume's workloads have released it.
	GrowthDeferred GrowthState = "deferred"
	// GrowthFailed was refused by the driver, or could not be asked for. The volume is as it was.
	GrowthFailed GrowthState = "failed"
	// GrowthLimited is a volume that would grow by itself, but has reached its limit.
	GrowthLimited GrowthState = "limited"
)
