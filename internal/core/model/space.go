package model

// These keys are of notes alone, and end with the name of the node that writes the note.
const (
	// PoolsPrefix is above the notes that have Pools.
	PoolsPrefix = "pools/"
	// UngrownPrefix is above the notes that have Ungrown.
	UngrownPrefix = "ungrown/"
)
