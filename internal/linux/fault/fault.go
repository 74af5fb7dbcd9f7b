//go:build !faults

package fault

// Point marks a place where a crash must be survived.
func Point(string) {}
