// Package heap keeps the memory of a serving daemon close to what it really uses.
//
// Most of that is a lasting copy of the store, which Go by default lets double between
// collections. That misses the target for idle memory in docs/speed.md. GOMEMLIMIT
// cannot help, since no one limit suits both a small host and a large cluster's controller.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The heap may grow by leastPercent between collections. A small one may grow by
	// headroom, or a burst of work would be spent collecting.
	leastPercent = 25
	headroom     = 4 << 20
	// leastHeap is the size that Go's collector takes any smaller heap for.
	leastHeap = 4 << 20
)

// Bound limits the heap's growth from now on, unless the operator has set GOGC.
func Bound() {
	if os.Getenv("GOGC") == "" {
		setGrowth()
	}
}

// setGrowth sets the growth from the present size, and again after each collection.
func setGrowth() {
	debug.SetGCPercent(int(max(leastPercent, 100*headroom/max(read("/gc/heap/live:bytes"), leastHeap))))
	runtime.AddCleanup(new([32]byte), func(struct{}) { setGrowth() }, struct{}{})
}

func read(metric string) uint64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// TrimEvery is how often Trim is to be called.
const TrimEvery = 2 * time.Second

// Trimmer gives unused memory back to the system once the process is at rest.
type Trimmer struct{ allocated, trimmed uint64 }

// Trim collects if next to nothing was allocated since its last call, and if there
// is enough to be had.
func (t *Trimmer) Trim() {
	const quiet, worthwhile = 64 << 10, 1 << 20
	before := t.allocated
	t.allocated = read("/gc/heap/allocs:bytes")
	if t.allocated-before < quiet && t.allocated-t.trimmed > worthwhile {
		debug.FreeOSMemory()
		t.trimmed = t.allocated
	}
}
