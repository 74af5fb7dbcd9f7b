// Package journal keeps a node's records on its own disk. It looks inside them
// only for passwords, which it overwrites when their record goes.
package journal

import (
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/store/local/boltfile"
)

// Loaded is what a journal held when it was opened. After damage, Records has
// those that passed their checksums; any may be missing or out of date.
type Loaded = boltfile.Loaded

// Journal is an open journal.
type Journal struct {
	file *boltfile.File
}

// Open reads every record. Unless readOnly is set, it makes a missing journal,
// and replaces a damaged one, which it keeps under another name.
func Open(path string, readOnly bool) (*Journal, Loaded, error) {
	secrets := func(_ string, record []byte) []string { return scrub.Stored(record) }
	file, loaded, err := boltfile.Open(path, boltfile.Options{Name: "journal", ReadOnly: readOnly, Salvage: true, Secrets: secrets})
	if err != nil {
		return nil, Loaded{}, err
	}
	if !readOnly {
		// The last writer may have been killed before it wiped. A failure must not stop a teardown.
		_ = file.Wipe(false)
	}
	return &Journal{file}, loaded, nil
}

// Write makes one synced commit. A nil value deletes its record.
func (j *Journal) Write(changes map[string][]byte) error { return j.file.Write(changes) }

// Close releases the journal.
func (j *Journal) Close() error { return j.file.Close() }

// Count returns how many records a journal holds, and zero if it is missing.
// It takes no lock, so the journal may be open elsewhere.
func Count(path string) (int, error) { return boltfile.Count(path) }

// Writable waits for the write in flight, and fails if the journal takes no more.
func (j *Journal) Writable() error { return j.file.Writable() }
