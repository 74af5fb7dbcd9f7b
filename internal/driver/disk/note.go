package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/driver/base"
)

const (
	noteSuffix = ".note"
	noteFormat = 1
	// noteSize is one sector, so that a note is rewritten whole and in place, and
	// needs no room in a pool that is full.
	noteSize = 512
)

// note is a small file beside an image, for facts that the image itself cannot hold. Most
// images have none.
type note struct {
	Format int `json:"format"`
	// Thin is set if the class chose to have no reserve.
	Thin bool `json:"thin,omitempty"`
	// Lost is when writes were last found not to have reached the image.
	Lost  time.Time `json:"lost,omitzero"`
	Cause cause     `json:"cause,omitempty"`
	// Unchecked is set from such a loss until the filesystem has been checked.
	Unchecked bool `json:"unchecked,omitempty"`
	// Damaged is set once a check has found errors that are not safe to repair.
	Damaged bool `json:"damaged,omitempty"`
	// Growing is set from before resize2fs starts until the filesystem is known to be sound.
	// Undo then ends the name of a copy of the image, if it takes one to get there.
	Growing bool   `json:"growing,omitempty"`
	Undo    string `json:"undo,omitempty"`
	// NotGrown is why the filesystem did not grow before it was last mounted.
	NotGrown string `json:"notGrown,omitempty"`
}

// cause is why writes were lost.
type cause string

const (
	causeFull      cause = "full"
	causeDisplaced cause = "displaced"
	causeFailed    cause = "failed"
)

// unsaved holds, by the image's path, each note that could not be written to its pool.
var unsaved sync.Map

func (v Volume) readNote() (note, error) {
	if n, ok := unsaved.Load(v.Path); ok {
		return n.(note), nil
	}
	var n note
	data, err := os.ReadFile(v.Path + noteSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return n, err
	}
	// One that is empty or damaged must not keep the data from its user.
	err = json.Unmarshal(data, &n)
	if n.Format > noteFormat {
		return note{}, fmt.Errorf("%s has format %d, and this belay knows only %d: use a newer belay", v.Path+noteSuffix, n.Format, noteFormat)
	}
	if err != nil {
		n = note{}
	}
	return n, nil
}

func (v Volume) writeNote(n note) error {
	n.Format = noteFormat
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(v.Path+noteSuffix, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	image{file}.overwriteInPlace()
	if _, err := fmt.Fprintf(file, "%-*s\n", noteSize-1, data); err != nil {
		return err
	}
	return errors.Join(file.Sync(), base.SyncDir(v.pool()))
}

// keepNote writes a note. If that fails, it keeps the note in memory.
func (v Volume) keepNote(n note) {
	if err := v.writeNote(n); err != nil {
		unsaved.Store(v.Path, n)
		return
	}
	unsaved.Delete(v.Path)
}

// amendNote changes the note. If the note cannot be read it does nothing, and Conditions
// reports the error.
func (v Volume) amendNote(change func(*note)) {
	was, err := v.readNote()
	if err != nil {
		return
	}
	n := was
	change(&n)
	if n != was {
		v.keepNote(n)
	}
}
