package api

import "time"

// Trash is a dir or disk volume that was destroyed, and can still be brought back.
// It has the volume's name and its claim's namespace. Its UID tells it from any
// other of that name, and its Deleted is when it was destroyed.
type Trash struct {
	Meta
	// Claim is the name of the claim that last had the volume, if that is known.
	Claim string `json:"claim,omitempty"`
	Class string `json:"class,omitempty"`
	// Size is the volume's. Used is the room that it takes in its pool, and is zero
	// until a large directory has been measured.
	Size int64  `json:"size,omitempty"`
	Used int64  `json:"used,omitempty"`
	Node string `json:"node"`
	// Expires is when it goes, if its machine keeps running and its pool keeps having room.
	Expires time.Time `json:"expires"`
	Status  Status    `json:"status,omitzero"`
}

// StateTrashed is the state of all that is in the trash.
const StateTrashed State = "trashed"

// The actions of the requests that guard a volume's data, or bring it back.
const (
	Undeleted   Action = "undeleted"
	Protected   Action = "protected"
	Unprotected Action = "unprotected"
)

// Destruction says what destroying a volume would do.
type Destruction struct {
	// Volume is empty for a claim that has no data.
	Volume string `json:"volume,omitempty"`
	Claim  Ref    `json:"claim,omitzero"`
	// Entry is the UID of the Trash that is meant, if the volume is there already.
	Entry string `json:"entry,omitempty"`
	// Final says why the data could not be brought back. It is empty if the data would
	// go to the trash.
	Final string `json:"final,omitempty"`
}
