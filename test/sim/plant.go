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

	// noBarrier makes calls without waiting for the store's sync.
	noBarrier bool
	// lyingDisk reports a sync of the store, and writes nothing.
	lyingDisk bool
	// unseenOpener takes a raw device for free while a process has it open.
	unseenOpener bool
	// unboundSubPath binds no subPath, and keptSubPath unmounts none.
	unboundSubPath, keptSubPath bool
	// strandedSubPath leaves a bind where a target's directory was.
	strandedSubPath bool
	// untoldZone keeps a new volume's zone from the controller.
	untoldZone bool
	// wrongZone makes every volume in the first zone, whatever was asked for.
	wrongZone bool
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
