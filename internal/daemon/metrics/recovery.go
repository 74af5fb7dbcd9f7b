package metrics

import (
	"time"

	"github.com/belay-storage/belay/internal/core/node"
)

// What a start can find of a volume.
const (
	foundMounted    = "mounted"
	foundUnmounted  = "unmounted"
	foundUnrecorded = "unrecorded"
	foundLeftover   = "leftover"
)

type recovery struct {
	volumes     map[string]int
	journalLost bool
	took        time.Duration
}

// Recovered takes what the node started from. Call it before Serve.
func (n *Node) Recovered(from node.Recovery, journalLost bool, took time.Duration) {
	mounted := map[string]bool{}
	for id := range from.Records {
		mounted[id] = false
	}
	for _, found := range from.Found {
		mounted[found.Point.Volume] = mounted[found.Point.Volume] || found.Mounted
	}
	volumes := map[string]int{foundMounted: 0, foundUnmounted: 0, foundUnrecorded: 0, foundLeftover: 0}
	for id, isMounted := range mounted {
		switch _, recorded := from.Records[id]; {
		case recorded && isMounted:
			volumes[foundMounted]++
		case recorded:
			volumes[foundUnmounted]++
		case isMounted:
			volumes[foundUnrecorded]++
		default:
			volumes[foundLeftover]++
		}
	}
	n.recovery = recovery{volumes, journalLost, took}
}
