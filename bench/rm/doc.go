// Package rm holds the benchmarks of deletion. They need root:
//
//	bench/run rm flat
//
// Each round runs belay and its peers in turn on the same tree, so that they
// meet the same conditions. The metrics are medians over the rounds. The ratios
// need an idle machine, since the gain comes from using more than one core.
package rm
