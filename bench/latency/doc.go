// Package latency measures how long a request takes, through the Go client, a
// real `belay serve` and the test driver:
//
//	go test -tags system -bench . -benchtime 200x ./bench/latency
//
// Each round applies a new claim and its workload and waits until they are
// ready, then deletes both and waits until they are gone. The root is beneath
// TMPDIR, which must be on the disk that is to be measured. Every commit waits
// for that disk, so its time for one fdatasync is reported too.
package latency
