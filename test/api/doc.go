// Package api tests docs/api.md and the Go client against the real binary.
package api
