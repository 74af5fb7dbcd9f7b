package local

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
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

// OpenBoard makes the board, which calls changed with the key of each new note. It
// returns the notes as the API is to show them.
func (m *Machine) OpenBoard(changed func(key string)) apiserver.Notes {
	earlier := m.readNotes()
	m.Board = status.NewBoard(m.Log, func(key string) {
		m.Service.Changed(key)
		if m.Metrics != nil {
			note, _ := m.Board.Get(key)
			m.Metrics.Note(key, note)
		}
		changed(key)
	})
	if m.ReadOnly {
		return idleNotes{m.Board, earlier}
	}
	m.Board.Continue(earlier)
	return m.Board
}

// readNotes returns the notes of the last process, if it ended cleanly.
func (m *Machine) readNotes() map[string]model.Note {
	if m.Root == nil {
		return nil
	}
	path := filepath.Join(m.Path, notesFile)
	data, _ := os.ReadFile(path)
	if !m.ReadOnly {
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

// SaveNotes leaves the notes for the next process.
func (m *Machine) SaveNotes() error {
	return os.WriteFile(filepath.Join(m.Path, notesFile), model.Encode(savedNotes{notesFormat, m.Board.List("")}), 0o600)
}

// idleNotes are those of a daemon that only reads. It makes no call, so it takes events and the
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
