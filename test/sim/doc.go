// Package sim runs the real engine, node, controller and API service over a
// fake kernel, drivers, journal, store and clock, and checks belay's promises.
//
// A run is single-threaded and follows from its seed. It has three phases: a
// random user works while faults are injected; the faults stop, and all that is
// wanted must become ready; everything is deleted, and nothing may be left. The
// checks look only at the fake world, and share no code with the planners.
//
//	go test ./test/sim                                     a quick sample, or 10,000 seeds if CI is set
//	go test ./test/sim -run Seeds -seeds 1000000 -timeout 0   more, from -first on
//	go test ./test/sim -run Seeds -seed 42 -v                 one, with its trace
package sim
