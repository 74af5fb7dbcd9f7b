// Package grow measures a resize of a mounted disk volume beside the bare system
// calls and the tool that it needs, and how long each pauses a writer.
//
//	bench/run grow
package grow
