package daemon

import (
	"os"
	"runtime/debug"
)

// gcPercent trades a little time for memory. Most of a daemon's heap is its
// lasting view of the store, which Go's default would have it hold twice over.
const gcPercent = 25

func boundMemory() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
