// Package soak churns workloads on the real binary under random faults, and
// looks for lost data and for leaks. The script run starts a long one.
package soak
