// Package manual keeps README.md and docs/ true: their links, the tests and flags
// that they name, and their terminal sessions.
package manual
