package sim

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

// plants are the five failures that belay exists to end. Each is put back by
// changing what the core is given, to show that the checks would catch it.
type plants struct {
	// recursiveClear removes a point with all that is mounted in it.
	recursiveClear bool
	// sharedGuard makes every removal wait while any volume is stuck, as a
	// delete does that looks at what it avoids from the main loop.
	sharedGuard bool
	// forgetfulController starts with no knowledge of attachments.
	forgetfulController bool
	// blindHost takes a directory for a mounted volume.
	blindHost bool
	// amnesia restarts from the mount table alone.
	amnesia bool

	// indiscreetDriver is not among the five. It quotes its credentials in an error.
	indiscreetDriver bool
	// identicalMachines lets a copy of a root pass for the original.
	identicalMachines bool
}

// doctor is what a controller hears of a batch.
func (w *world) doctor(batch store.Batch) store.Batch {
	if w.forgetfulController && batch.Reset {
		batch.Entries = slices.DeleteFunc(batch.Entries, func(entry store.Entry) bool {
			return model.Parse(entry.Key).Kind == api.KindAttachment
		})
	}
	return batch
}
