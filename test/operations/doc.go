// Package operations tests what an operator sees of the built binary: metrics,
// health, alerts, logs, and the use of volumes.
package operations
