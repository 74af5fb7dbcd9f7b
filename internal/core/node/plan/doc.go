// Package plan decides what a node does with one volume. It does no I/O, reads
// no clock and keeps no state, so the same inputs always give the same answer.
//
// Its inputs are what the store asks for ([Desired]), the journal's [Record] of
// the volume, and what the node itself knows ([Observed]). Package node goes
// round this loop:
//
//  1. [Intend] writes into the record what should now be set up or torn down.
//  2. [Plan] lists the steps that the record calls for, and says what each
//     workload waits for and whether it is released.
//  3. Once the record is on disk, the node takes one of the steps.
//  4. [Apply] writes the outcome into the record.
//
// The steps come in this order:
//
//	up:    hold → stage → publish
//	down:  unpublish → unstage → release
//
// Read record.go and input.go for the data, and then intend.go and steps.go. The
// files in testdata show the planner at work.
package plan
