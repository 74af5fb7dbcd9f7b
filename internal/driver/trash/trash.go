// Package trash keeps destroyed volumes in their pool for a while, so that they can
// be brought back. The pool's own files are all that it knows.
//
// A directory of volumes has a bin, which has a directory for each entry:
//
//	.belay-trash/clock.json
//	.belay-trash/ID/entry.json   whose the data was
//	.belay-trash/ID/data         the volume's directory or image
//	.belay-trash/ID/data.SUFFIX  links to the files that lay beside the image
//
// An entry is offered only while it has both entry.json and data. One rename moves
// the data in or out, so it is always whole, and in one place. Emptying begins with
// the removal of entry.json, which needs no room.
package trash

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
)

// Name is that of a bin. It starts with a dot, as no volume's name does.
const Name = ".belay-trash"

const (
	// format is the version of the files of this package.
	format    = 1
	labelFile = "entry.json"
	dataFile  = "data"
)

// Trash is the bins of some directories of volumes. The caller has checked that
// their disks are there.
type Trash struct{ Dirs []string }

// bin is the path of one bin, which exists only while it has entries.
type bin string

func binOf(dir string) bin { return bin(filepath.Join(dir, Name)) }

func (b bin) volumes() string { return filepath.Dir(string(b)) }

// locked runs one of the short changes that decide an entry's fate. It locks the
// directory of volumes, because the bin itself comes and goes.
func (b bin) locked(change func() error) error {
	dir, err := os.Open(b.volumes())
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: dir.Name(), Err: err}
	}
	return change()
}

// entry is what the name of an entry's directory says, so that finding the expired
// ones opens no file. Its times are on the bin's clock.
type entry struct {
	bin      bin
	id       string
	at, keep time.Duration
	// age is as of when the bin was read.
	age time.Duration
}

const idFormat = "%d-%d-%s"

func newID(at, keep time.Duration) string {
	return fmt.Sprintf(idFormat, at, keep, strings.ToLower(rand.Text()[:8]))
}

func (b bin) parse(id string) (entry, bool) {
	e := entry{bin: b, id: id}
	var word string
	_, err := fmt.Sscanf(id, idFormat, &e.at, &e.keep, &word)
	return e, err == nil && !strings.ContainsAny(id, "./")
}

func (e entry) path(names ...string) string {
	return filepath.Join(append([]string{string(e.bin), e.id}, names...)...)
}

func (e entry) expired() bool { return e.age >= e.keep }

// lacks reports whether one of the entry's files is known to be missing.
func (e entry) lacks(name string) bool { return missing(e.path(name)) }

func (e entry) offered() bool { return !e.lacks(labelFile) && !e.lacks(dataFile) }

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// read returns the bin's entries and the time on its clock.
func (b bin) read() ([]entry, clock, error) {
	names, err := os.ReadDir(string(b))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, clock{}, err
	}
	var entries []entry
	var latest time.Duration
	for _, name := range names {
		if e, ok := b.parse(name.Name()); ok && name.IsDir() {
			entries, latest = append(entries, e), max(latest, e.at)
		}
	}
	now, err := b.readClock(latest)
	for i := range entries {
		entries[i].age = now.Elapsed - entries[i].at
	}
	return entries, now, err
}

// entries returns those of all bins that can be read, oldest first.
func (t Trash) entries() ([]entry, error) {
	var all []entry
	var failures []error
	for _, dir := range t.Dirs {
		entries, _, err := binOf(dir).read()
		if err != nil {
			failures = append(failures, err)
			continue
		}
		all = append(all, entries...)
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(b.age, a.age) })
	return all, errors.Join(failures...)
}

// label is the content of entry.json.
type label struct {
	Format int `json:"format"`
	// Name is the data's, in its directory of volumes.
	Name string `json:"name"`
	// Destroyed is for people to read. Nothing is decided by it.
	Destroyed time.Time `json:"destroyed"`
	// Bytes is the room that the entry takes, and nil until that has been measured.
	Bytes  *int64          `json:"bytes,omitempty"`
	Record json.RawMessage `json:"record"`
}

func (e entry) label() (label, error) {
	var l label
	err := readJSON(e.path(labelFile), &l, &l.Format)
	return l, err
}

var errDamaged = errors.New("is damaged")

// readJSON fills in a value, of which version is a field.
func readJSON[T any](path string, value *T, version *int) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	switch err := json.Unmarshal(data, value); {
	case *version > format:
		return fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, *version, format)
	case err != nil || *version < 1:
		return fmt.Errorf("%s %w", path, errDamaged)
	default:
		return nil
	}
}

// List returns what can be brought back, oldest first. With an error, it returns what
// it could read.
func (t Trash) List() ([]driver.TrashEntry, error) {
	entries, err := t.entries()
	failures := []error{err}
	var list []driver.TrashEntry
	for _, e := range entries {
		l, err := e.label()
		switch {
		case errors.Is(err, fs.ErrNotExist) || e.lacks(dataFile):
		case err != nil:
			failures = append(failures, err)
		default:
			list = append(list, driver.TrashEntry{
				ID: e.id, Record: l.Record, Destroyed: l.Destroyed, Left: max(0, e.keep-e.age), Bytes: *cmp.Or(l.Bytes, new(int64)),
				Replaced: !missing(filepath.Join(e.bin.volumes(), l.Name)),
			})
		}
	}
	return list, errors.Join(failures...)
}

// Advice says how to bring back the data that belongs at a path, and is empty unless the trash has it.
func Advice(path string) string {
	entries, _, _ := binOf(filepath.Dir(path)).read() // a bin that cannot be read offers nothing
	for _, e := range entries {
		if l, err := e.label(); err == nil && l.Name == filepath.Base(path) && e.offered() {
			return fmt.Sprintf("it is in the trash, and `belay volume undelete %s` brings it back", strings.TrimSuffix(l.Name, ".img"))
		}
	}
	return ""
}

// Bytes returns the room that the trash takes. It walks nothing, so a large directory
// counts only once Tend has measured it.
func (t Trash) Bytes() (int64, error) {
	entries, err := t.List()
	var sum int64
	for _, e := range entries {
		sum += e.Bytes
	}
	return sum, err
}
