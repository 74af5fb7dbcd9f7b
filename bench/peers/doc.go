// Package peers measures belay beside the floor and Kubernetes, on the test
// driver. docs/speed.md gives the method, and bench/run prints the ratios. One
// benchmark can also be run alone, as root, and with -short at a small size:
//
//	go test -tags system -run '^$' -benchtime 1x -bench Request ./bench/peers
//
// `belay serve` inherits the environment. Its root is beneath TMPDIR, which must
// be on the disk that is to be measured.
package peers
