// Package restart measures how soon `belay serve` is back at work after SIGKILL,
// with many volumes mounted:
//
//	bench/run restart
package restart
