// Package node stages and publishes the volumes that are assigned to one host,
// and takes them away again. Its record is the journal.
//
// Package plan makes the decisions. This package gathers the planner's inputs
// and turns its steps into tasks for the engine. It does no I/O of its own and
// reads no clock: the tasks call the interfaces in [Config].
package node
