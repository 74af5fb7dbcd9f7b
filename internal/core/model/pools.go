package model

// The features of built-in volumes and their records.
var (
	// LimitedDirs would be made with no limit by format 1.
	LimitedDirs = Feature{2, "enforcing the size of a dir volume"}
	// TakenBack deletions are counted on the volume, where format 1 would erase the count.
	TakenBack = Feature{2, "noting in a record that a deletion was taken back"}
)
