// Package status holds what the node and the controller say about each object
// at this moment. None of it is durable, and no planner reads it back.
package status

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

const keptEvents = 12

// Board holds the notes of one process. One goroutine at a time may write to it
// while others read, and notes are never changed once they are on it.
type Board struct {
	log     *slog.Logger
	changed func(key string)
	earlier map[string]model.Note

	mu    sync.RWMutex
	notes map[string]model.Note
}

// NewBoard returns an empty board. It logs each change of state, and calls
// changed, which must not block, after any note changes.
func NewBoard(log *slog.Logger, changed func(key string)) *Board {
	return &Board{log: log, changed: changed, notes: map[string]model.Note{}}
}

// Get returns the note under a key.
func (b *Board) Get(key string) (model.Note, bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	note, ok := b.notes[key]
	return note, ok
}

// List returns the notes beneath a prefix.
func (b *Board) List(prefix string) map[string]model.Note {
	b.mu.RLock()
	defer b.mu.RUnlock()
	notes := maps.Clone(b.notes)
	maps.DeleteFunc(notes, func(key string, _ model.Note) bool { return !strings.HasPrefix(key, prefix) })
	return notes
}

// Continue takes an earlier process's notes, so that each object keeps its events.
// Call it before the first Set.
func (b *Board) Continue(earlier map[string]model.Note) { b.earlier = earlier }

// Set files a note, and adds what it changes to the object's events.
func (b *Board) Set(key string, note model.Note, now time.Time) {
	note = note.Scrubbed()
	old, exists := b.Get(key)
	if !exists {
		old = b.earlier[key]
		delete(b.earlier, key)
	}
	note.Events = old.Events
	if exists && reflect.DeepEqual(old, note) {
		return
	}
	for _, message := range changes(old, note) {
		recent := note.Events[max(0, len(note.Events)-keptEvents+1):]
		note.Events = append(slices.Clip(recent), api.Event{Time: now, Message: message})
		b.logEvent(key, message)
	}
	b.mu.Lock()
	b.notes[key] = note
	b.mu.Unlock()
	b.changed(key)
}

// Remove takes away the note on an object that is gone.
func (b *Board) Remove(key string) {
	b.mu.Lock()
	_, ok := b.notes[key]
	delete(b.notes, key)
	b.mu.Unlock()
	if ok {
		b.logEvent(key, "gone")
		b.changed(key)
	}
}

// Retain drops the notes that another process now keeps. Their objects are not
// gone, so nothing is logged.
func (b *Board) Retain(keep func(key string) bool) {
	for key := range b.List("") {
		if !keep(key) {
			b.mu.Lock()
			delete(b.notes, key)
			b.mu.Unlock()
			b.changed(key)
		}
	}
}

func (b *Board) logEvent(key, message string) {
	if !b.log.Enabled(context.Background(), slog.LevelInfo) {
		return
	}
	at := model.Parse(key)
	if at.Kind == model.KindAssignment {
		at.Kind = api.KindWorkload
	}
	if at.Node == "" {
		b.log.Info(message, "object", at.String())
	} else {
		b.log.Info(message, "object", at.String(), "node", at.Node)
	}
}

var atRest = []api.State{api.StateReady, api.StateBound, api.StateAvailable, api.StateRetained}

// changes returns a message for each thing that is new in the note.
func changes(old, note model.Note) []string {
	var messages []string
	for _, volume := range note.Volumes {
		same := func(v model.VolumeNote) bool {
			return v.Name == volume.Name && v.Step == volume.Step && v.Reason == volume.Reason
		}
		if !slices.ContainsFunc(old.Volumes, same) {
			messages = append(messages, explain("volume "+volume.Name+": "+string(volume.Step), volume.Reason))
		}
	}
	// An object that is at rest when it is first seen, as at a restart, has not changed.
	found := old.State == "" && note.Reason == "" && slices.Contains(atRest, note.State)
	if note.State != "" && !found && (note.State != old.State || note.Reason != old.Reason) {
		messages = append(messages, explain(string(note.State), note.Reason))
	}
	return messages
}

func explain(what, reason string) string {
	if reason == "" {
		return what
	}
	return what + ": " + reason
}
