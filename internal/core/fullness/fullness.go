// Package fullness says how near a filesystem is to running out, of bytes or of inodes.
package fullness

import (
	"fmt"
	"math"

	"github.com/belay-storage/belay/api"
)

// Fullness is about whichever of the two runs out first.
type Fullness struct {
	// Share is the part that is used, from 0 to 1. As in df, it leaves out what only
	// root can write.
	Share float64
	// OfInodes is set if that is a share of the inodes.
	OfInodes bool
}

// Of reports false for a volume that has no limit, or was not measured.
func Of(usage api.Usage) (Fullness, bool) {
	if usage.Used == nil || usage.Available == nil || *usage.Used == 0 && *usage.Available == 0 {
		return Fullness{}, false
	}
	f := Fullness{Share: share(*usage.Used, *usage.Available)}
	if inodes := usage.Inodes; inodes != nil && share(inodes.Used, inodes.Available) > f.Share {
		f = Fullness{Share: share(inodes.Used, inodes.Available), OfInodes: true}
	}
	return f, true
}

// OfPool is Of for a pool. The trash counts as free, since it gives way.
func OfPool(pool api.Pool) (Fullness, bool) {
	return Of(api.Usage{Used: new(max(0, pool.Taken-pool.Trash)), Available: new(pool.Free + pool.Trash), Inodes: pool.Inodes})
}

func share(used, available int64) float64 {
	if used == 0 {
		return 0
	}
	return float64(used) / (float64(used) + float64(available))
}

// InodesMatter reports whether the inodes will run out first, and half of them are used.
// Any empty filesystem has used more of one than of the other.
func (f Fullness) InodesMatter() bool { return f.OfInodes && f.Share >= 0.5 }

// Percent is rounded up, as in df.
func (f Fullness) Percent() string { return fmt.Sprintf("%d%%", int(math.Ceil(100*f.Share-1e-9))) }

// String completes the sentence "it has used ...".
func (f Fullness) String() string {
	if f.OfInodes {
		return f.Percent() + " of its inodes"
	}
	return f.Percent() + " of its space"
}
