// Package recovery tests that the real binary, on real mounts, comes back right
// from crashes, reboots and the loss of its records.
package recovery
