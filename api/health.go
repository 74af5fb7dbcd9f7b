package api

// Health is what a CSI driver says of one of its volumes.
type Health struct {
	// State is the worst that the driver reports.
	State HealthState `json:"state"`
	// Reason has the driver's own words.
	Reason string `json:"reason,omitempty"`
}

// HealthState says how a volume fares.
type HealthState string

// The states of a Health, from the best to the worst.
const (
	HealthNormal HealthState = "normal"
	// HealthAbnormal is a trouble of a kind that the driver does not name, or that
	// belay does not know.
	HealthAbnormal     HealthState = "abnormal"
	HealthDegraded     HealthState = "degraded"
	HealthInaccessible HealthState = "inaccessible"
	HealthDataLoss     HealthState = "data-loss"
)
