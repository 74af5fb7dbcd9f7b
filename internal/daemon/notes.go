package daemon

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/status"
)

// notesFile carries reasons and events from one process to the next. Nothing is
// decided by it, so it is not synced, and one that cannot be read is ignored.
const (
	notesFile   = "status.json"
	notesFormat = 1
)

type savedNotes struct {
	Format int                   `json:"format"`
	Notes  map[string]model.Note `json:"notes"`
}

// readNotes returns the notes of the last process, if it ended cleanly.
func (d *Daemon) readNotes() map[string]model.Note {
	if d.config.Root == nil {
		return nil
	}
	path := filepath.Join(d.path, notesFile)
	data, _ := os.ReadFile(path)
	if !d.passive() {
		_ = os.Remove(path) // if this process is killed they will be out of date
	}
	var saved savedNotes
	if json.Unmarshal(data, &saved) != nil || saved.Format != notesFormat {
		return nil
	}
	for key, note := range saved.Notes {
		saved.Notes[key] = note.Scrubbed() // an older belay may have saved it
	}
	return saved.Notes
}

func (d *Daemon) saveNotes() error {
	return os.WriteFile(filepath.Join(d.path, notesFile), model.Encode(savedNotes{notesFormat, d.board.List("")}), 0o600)
}

// idleNotes are a passive daemon's. It makes no call, so it takes events and the
// errors of calls from the last process that did.
type idleNotes struct {
	board   *status.Board
	earlier map[string]model.Note
}

const idle = "belay is not running; this goes on under belay serve, or the next command that changes something"

func (n idleNotes) Get(key string) (model.Note, bool) {
	note, ok := n.board.Get(key)
	return n.fill(key, note), ok
}

func (n idleNotes) List(prefix string) map[string]model.Note {
	notes := n.board.List(prefix)
	for key, note := range notes {
		notes[key] = n.fill(key, note)
	}
	return notes
}

func (n idleNotes) fill(key string, note model.Note) model.Note {
	earlier := n.earlier[key]
	note.Events, note.Volumes = earlier.Events, slices.Clone(note.Volumes)
	if (note.State == api.StateWaiting || note.State == api.StateDeleting) && note.Reason == "" {
		note.Reason = cmp.Or(earlier.Reason, idle)
	}
	for i := range note.Volumes {
		volume := &note.Volumes[i]
		j := slices.IndexFunc(earlier.Volumes, func(v model.VolumeNote) bool { return v.Name == volume.Name && v.Reason != "" })
		switch {
		case volume.Step == api.StepReleased:
		case j >= 0 && earlier.Volumes[j].Step == volume.Step:
			volume.Reason = earlier.Volumes[j].Reason
		case volume.Step == api.StepReady || volume.Reason != "":
		case j >= 0 && earlier.Volumes[j].Step != api.StepReady:
			volume.Step, volume.Reason = earlier.Volumes[j].Step, earlier.Volumes[j].Reason
		default:
			volume.Reason = idle
		}
	}
	return note
}
