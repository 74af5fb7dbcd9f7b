package local

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
)

const (
	seenFile   = "seen.json"
	seenFormat = 1
	// SeenEvery is how often a running daemon saves what it has seen.
	SeenEvery = time.Second
)

// Seen is what a root remembers of its store. The revision reveals a restore from
// a backup even when nothing is mounted, and the journal is therefore empty.
type Seen struct {
	Store    string         `json:"store"`
	Revision model.Revision `json:"revision"`
	// StoreFormat is the format that the store had. Zero stands for 1.
	StoreFormat int `json:"storeFormat,omitempty"`
	// OtherDefault is set if claims that name no class were not of class dir.
	OtherDefault bool `json:"otherDefault,omitempty"`
}

type savedSeen struct {
	Format int `json:"format"`
	Seen
}

// ReadSeen returns the zero Seen if the file is missing or cannot be read.
func (m *Machine) ReadSeen() Seen {
	var saved savedSeen
	data, _ := os.ReadFile(filepath.Join(m.Path, seenFile))
	if json.Unmarshal(data, &saved) != nil || saved.Format != seenFormat {
		return Seen{}
	}
	return saved.Seen
}

// SaveSeen replaces the file.
func (m *Machine) SaveSeen(seen Seen) error {
	return durable.WriteFile(filepath.Join(m.Path, seenFile), model.Encode(savedSeen{seenFormat, seen}))
}
