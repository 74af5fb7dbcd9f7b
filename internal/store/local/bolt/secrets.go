package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/store/local/boltfile"
)

var secretsPrefix = entryPrefix + model.Prefix(api.KindSecret, "")

func isSecret(record string) bool { return strings.HasPrefix(record, secretsPrefix) }

// secretsIn lists all of a Secret, and the passwords in any other object.
func secretsIn(name string, record []byte) []string {
	if isSecret(name) {
		return []string{string(record)}
	}
	return scrub.Stored(record)
}

// WipeLeftovers overwrites the earlier values that the last writer left, if it was
// killed before it wiped or was a belay that never did. Open does not, since a
// store that turns out to be too new must stay untouched.
func (s *Store) WipeLeftovers() error { return s.file.Wipe(false) }

// setAside matches the names that belay gives to stores, and so no operator's backup.
var setAside = regexp.MustCompile(`^(copied-\d+/)?store\.db\.(joined|damaged|foreign)-\d+$|^copied-\d+/store\.db$`)

// EraseSetAside takes the secrets out of each store that a root has set aside.
func EraseSetAside(dir string) error {
	var errs []error
	for _, pattern := range []string{layout.Store + ".*", "copied-*/" + layout.Store + "*"} {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // it fails only on a bad pattern
		for _, name := range names {
			if !setAside.MatchString(name) {
				continue
			}
			if err := erase(filepath.Join(dir, name)); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", filepath.Join(dir, name), err))
			}
		}
	}
	return errors.Join(errs...)
}

func erase(path string) error {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	content, err := os.ReadFile(path)
	if err != nil || !mayHoldSecrets(content) {
		return err
	}
	// Another name of the file may be a store that is in use.
	if info.Sys().(*syscall.Stat_t).Nlink > 1 {
		if err := durable.WriteFile(path, content); err != nil {
			return err
		}
	}
	return boltfile.Erase(path, isSecret)
}

// midValue is the start of a page that continues a long value's base64.
var midValue = regexp.MustCompile(`^[\w+/=.:,"-]+(?:"}|$)`)

// mayHoldSecrets reports whether a file needs erasing. Erasing a damaged file overwrites
// parts of it, so one with no secrets is left alone.
func mayHoldSecrets(content []byte) bool {
	const pageSize = 4096
	for at := pageSize; at+pageSize <= len(content); at += pageSize {
		if midValue.Match(content[at : at+pageSize]) {
			return true
		}
	}
	return bytes.Contains(content, []byte(secretsPrefix)) || bytes.Contains(content, []byte(`"values":`))
}
