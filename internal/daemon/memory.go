package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The heap may grow by leastPercent between collections, since most of it is a
// lasting view of the store that Go's default would hold twice over. A small one
// may grow by headroom, or a burst of work would be spent collecting.
const (
	leastPercent = 25
	headroom     = 4 << 20
	// leastHeap is the size that Go's pacer takes any smaller heap for.
	leastHeap = 4 << 20
)

func boundMemory() {
	if os.Getenv("GOGC") == "" {
		pace()
	}
}

// pace sets the growth from the present size, and again after each collection.
func pace() {
	debug.SetGCPercent(int(max(leastPercent, 100*headroom/max(read("/gc/heap/live:bytes"), leastHeap))))
	runtime.AddCleanup(new([32]byte), func(struct{}) { pace() }, struct{}{})
}

func read(metric string) uint64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// trimmer gives the headroom back to the system once a daemon is at rest.
type trimmer struct{ allocated, trimmed uint64 }

// trim is called every few seconds. It collects after an interval with next to no
// allocation, if there is enough to be had.
func (t *trimmer) trim() {
	const quiet, worthwhile = 64 << 10, 1 << 20
	before := t.allocated
	if t.allocated = read("/gc/heap/allocs:bytes"); t.allocated-before < quiet && t.allocated-t.trimmed > worthwhile {
		debug.FreeOSMemory()
		t.trimmed = t.allocated
	}
}
