package plan

import (
	"time"

	"github.com/belay-storage/belay/api"
)

// A volume's size is a part of its spec that changes while it is mounted. The uses
// say what is wanted, the record says what was applied, and the step Expand is due
// for the difference. It needs no intent, since there is nothing to undo.

// WantedSize is the size to which the node is to grow the volume, or zero.
func (d *Desired) WantedSize() int64 {
	var size int64
	for i := range d.Uses {
		if u := &d.Uses[i]; !u.Release {
			size = max(size, u.Size)
		}
	}
	return size
}

// growth says how growing stands, and is nil if there is nothing to grow by.
func (v *volume) growth() *api.Growth {
	r, size := v.record, v.WantedSize()
	switch {
	case !r.Identified() || size <= r.Size:
		return nil
	case r.Growth != nil && r.Growth.Size == size:
		return r.Growth
	default:
		return &api.Growth{State: api.GrowthRunning, Size: size}
	}
}

// expandDue grows a volume through a writable target. Without one, a staged filesystem
// grows at its staging path, and so before its first workload has it.
func expandDue(v *volume) []string {
	r, growth := v.record, v.growth()
	if growth == nil || growth.State == api.GrowthDeferred || !r.Stage.Up() || !v.canSetUp() {
		return nil
	}
	wanted := func(t *Target) bool { return v.wants(t) && t.Phase.Up() }
	published := func(t *Target) bool { return v.wants(t) && t.Phase == Confirmed && !t.Faulty() }
	writable := r.find(func(t *Target) bool { return published(t) && !t.Use.ReadOnly })
	switch {
	case r.Has(func(t *Target) bool { return t.Health == Hung }):
		return nil // the call would hang too, and hold up the teardown
	case writable != nil:
		return []string{writable.ID}
	case r.Stages && !r.Source.Block:
		// A single command confirms no stage beneath targets that are in order.
		return forVolume(r.Stage == Confirmed && r.Has(wanted) || r.Has(published))
	case r.Has(published):
		return []string{r.find(published).ID}
	default:
		return nil
	}
}

func applyExpand(r *Record, _ *Target, o Outcome, _ time.Time) {
	if o.Failed {
		r.Growth = &o.Growth
	} else {
		r.Size, r.Growth = o.Growth.Size, nil
	}
}

// awaitsGrowth reports whether a workload came after its volume was grown, and the
// node has yet to try its part. One that was there before stays ready throughout.
func (v *volume) awaitsGrowth(t *Target) bool {
	return t.Use.Size > v.record.Size && v.record.Growth == nil && len(expandDue(v)) > 0
}
