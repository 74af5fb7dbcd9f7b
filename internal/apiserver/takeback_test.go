package apiserver_test

import (
	"testing"

	"github.com/belay-storage/belay/api"
)

// The controller removes a destroyed volume first, and its claim in a later commit.
func TestDeletionOfAClaimIsNotTakenBackOnceItsVolumeHasGone(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.bind(db, "pv")
	r.mark(db)
	r.remove(volumeRef("pv"))
	r.applyRefused(claimDB(api.ClaimSpec{}), api.CodeConflict, "is being deleted")
}
