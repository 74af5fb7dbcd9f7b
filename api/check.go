package api

// Check is what came of checking a disk volume.
type Check struct {
	Volume string     `json:"volume"`
	State  CheckState `json:"state"`
	// Report is what the filesystem's checker printed.
	Report string `json:"report,omitempty"`
	// Copy is the path of the image as it was before a repair. It is empty if
	// there was no repair, or no room for a copy.
	Copy string `json:"copy,omitempty"`
	// LostWrites says when and why the volume lost writes, if that was on record.
	// A repair ends the record, unless the filesystem stays damaged.
	LostWrites string `json:"lostWrites,omitempty"`
}

// CheckState is the state in which a check left a volume's filesystem.
type CheckState string

// The states of a Check.
const (
	CheckSound    CheckState = "sound"
	CheckDamaged  CheckState = "damaged"
	CheckRepaired CheckState = "repaired"
	// CheckRaw is a raw block volume, whose content only its user can judge.
	CheckRaw CheckState = "raw"
)
