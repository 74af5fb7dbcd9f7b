package model

import (
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
)

// Guard is what keeps a volume's data from being destroyed. The volume's record has a
// copy, and the counts tell which of the two is out of date.
type Guard struct {
	Protected bool `json:"protected,omitempty"`
	// Unprotected and Undeleted count how often each was done to the volume. To take back
	// the deletion of its claim counts as an undeletion.
	Unprotected int `json:"unprotected,omitempty"`
	Undeleted   int `json:"undeleted,omitempty"`
}

// With adds what another copy knows. It never lifts a protection.
func (g Guard) With(other Guard) Guard {
	return Guard{
		Protected:   g.Protected || other.Protected && other.Unprotected >= g.Unprotected,
		Unprotected: max(g.Unprotected, other.Unprotected),
		Undeleted:   max(g.Undeleted, other.Undeleted),
	}
}

// Forbids says why a record with this guard rules out a deletion that was decided
// with the other. It is empty if the data may go.
func (g Guard) Forbids(decided Guard) string {
	switch {
	case decided.With(g).Protected:
		return "it is protected"
	case g.Undeleted > decided.Undeleted:
		return "that deletion was taken back"
	default:
		return ""
	}
}

// AsksProtection reports whether the claim has the annotation that protects its volume.
func (c *Claim) AsksProtection() bool {
	asked, _ := annotation.Protect.Of(c.Annotations)
	return asked
}

// Spared returns the volume without any word to destroy its data.
func (v *Volume) Spared() Volume {
	next := *v
	if v.Destroy {
		next.Destroy, next.SkipTrash, next.Deleted = false, false, time.Time{}
	}
	next.Spec.Reclaim = api.Retain
	return next
}

// Heeding returns the volume with what its record knows, which is more after a store was restored.
func (v *Volume) Heeding(filed Guard) Volume {
	next, guard := *v, v.Guard.With(filed)
	if guard != v.Guard && filed.Forbids(v.Guard) != "" {
		next = v.Spared()
	}
	next.Guard = guard
	return next
}

// WithProtection returns the volume once the user has protected or unprotected it.
func (v *Volume) WithProtection(protected bool) Volume {
	next := *v
	// Only a driver's volume can be destroyed, so no other has a record.
	next.Guard.Protected, next.GuardUnfiled = protected, v.Spec.CSI != nil
	if !protected {
		next.Guard.Unprotected++
	}
	return next
}

// Undeletion asks for a volume to be taken out of the trash, in place of making one.
type Undeletion struct {
	// Entry is the ID of an entry in the trash of the volume's node.
	Entry string `json:"entry"`
	// Handle and Attributes are those that the volume is to have.
	Handle     string            `json:"handle"`
	Attributes map[string]string `json:"attributes,omitempty"`
}
