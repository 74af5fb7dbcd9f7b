package boltfile

import (
	"bytes"
	"fmt"
	"slices"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// Wipe overwrites with zeros every page that the last commit does not use. Those
// pages hold earlier values, and those of commits that were cut short. Sync says
// whether the zeros must be on disk when it returns, or may go with the next commit.
func (f *File) Wipe(sync bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped != nil {
		return f.stopped
	}
	return f.wipe(sync)
}

// dropsSecret reports whether a record that is about to change will lose a secret.
func (f *File) dropsSecret(tx *bbolt.Tx, changes map[string][]byte) bool {
	if f.secrets == nil {
		return false
	}
	records := tx.Bucket([]byte(recordsBucket))
	for key, next := range changes {
		old := records.Get([]byte(key))
		if len(old) < checksumSize {
			continue
		}
		dropped := func(secret string) bool { return next == nil || !slices.Contains(f.secrets(key, next), secret) }
		if slices.ContainsFunc(f.secrets(key, old[checksumSize:]), dropped) {
			return true
		}
	}
	return false
}

func (f *File) wipe(sync bool) error {
	err := f.db.View(f.wipeUnused)
	if err == nil && sync {
		err = unix.Fdatasync(int(f.file.Fd()))
	}
	if err != nil {
		return fmt.Errorf("wipe the unused pages of %s: %w", f.path, err)
	}
	return nil
}

func (f *File) wipeUnused(tx *bbolt.Tx) error {
	content, zeros := make([]byte, pageSize), make([]byte, pageSize)
	for id := int64(2); id < f.size/pageSize; id++ {
		// There is no info for a page past those that bbolt has grown into.
		info, err := tx.Page(int(id))
		if err != nil {
			return err
		}
		if info != nil && info.Type != "free" {
			continue
		}
		if _, err := f.file.ReadAt(content, id*pageSize); err != nil {
			return err
		}
		if bytes.Equal(content, zeros) {
			continue
		}
		if _, err := f.file.WriteAt(zeros, id*pageSize); err != nil {
			return err
		}
	}
	return nil
}
