// Package node stages and publishes the volumes that are assigned to one host,
// and takes them away again. Its record is the journal.
//
// The package does no I/O and reads no clock: it decides, and hands the engine
// tasks that call the interfaces it was given.
package node
