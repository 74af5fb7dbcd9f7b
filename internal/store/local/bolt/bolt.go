// Package bolt is the store of a single host: the memory store, made durable
// in one file.
package bolt

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/boltfile"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

// Each record starts with a revision. An entry's value follows it.
const (
	revisionKey  = "revision"
	entryPrefix  = "/"
	revisionSize = 8
)

// Store is a store.Store.
type Store struct {
	*memory.Store
	file *boltfile.File
}

// Opened says why a store starts empty, if it does.
type Opened struct {
	Missing bool
	// Damage says what was wrong with the file, and where it was kept.
	Damage string
}

// Open loads a store. A damaged one starts empty, since a part of a store would be taken
// for the whole. Unless readOnly is set, a missing file is made and a damaged one set
// aside.
func Open(path string, readOnly bool) (*Store, Opened, error) {
	file, loaded, err := boltfile.Open(path, boltfile.Options{Name: "store", ReadOnly: readOnly, Secrets: secretsIn})
	if err != nil {
		return nil, Opened{}, err
	}
	var (
		entries []store.Entry
		latest  model.Revision
	)
	for name, record := range loaded.Records {
		key, isEntry := strings.CutPrefix(name, entryPrefix)
		if len(record) < revisionSize || (!isEntry && name != revisionKey) {
			return nil, Opened{}, errors.Join(fmt.Errorf("%s is not a store; move it away", path), file.Close())
		}
		revision := model.Revision(binary.BigEndian.Uint64(record))
		latest = max(latest, revision)
		if isEntry {
			entries = append(entries, store.Entry{Key: key, Value: record[revisionSize:], Revision: revision})
		}
	}
	s := &Store{Store: memory.Restore(entries, latest, &disk{file}), file: file}
	return s, Opened{Missing: loaded.Missing, Damage: loaded.Damage}, nil
}

// disk is a memory.Disk.
type disk struct{ *boltfile.File }

func (d *disk) Persist(entries map[string]store.Entry, revision model.Revision, promised bool) error {
	changes := map[string][]byte{revisionKey: record(revision, nil)}
	for key, entry := range entries {
		changes[entryPrefix+key] = nil
		if entry.Value != nil {
			changes[entryPrefix+key] = record(entry.Revision, entry.Value)
		}
	}
	write := d.Write
	if promised {
		write = d.WritePromised
	}
	err := write(changes)
	if errors.Is(err, boltfile.ErrUnchanged) {
		return fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	return err
}

func record(revision model.Revision, value []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(revision)), value...)
}

// Close ends the watches and releases the file.
func (s *Store) Close() error {
	return errors.Join(s.Store.Close(), s.file.Close())
}

// SetAside renames a store that is not open to PATH.LABEL-N, and returns that.
func SetAside(path, label string) (string, error) { return boltfile.SetAside(path, label) }

// Writable waits for the commit in flight, and fails if the store takes no more.
func (s *Store) Writable() error { return s.file.Writable() }
