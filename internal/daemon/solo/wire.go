package solo

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/daemon/local"
)

// Wire completes the machine, on the root's own store.
func (s *Solo) Wire(config apiserver.Config) error {
	config.Store, config.Notes = s.Store, s.OpenBoard(func(string) {})
	return s.Machine.Wire(local.Wiring{API: config, NodeStore: s.Store, Sole: true, DriversChanged: func() {}})
}

// Role says that a single host always has its store, and is its own controller.
func (s *Solo) Role() (inTouch, leader bool) { return true, true }

// Writable fails if the store's file takes no writes.
func (s *Solo) Writable() error { return s.file.Writable() }

// Warnings adds a lost store to the machine's warnings, while that has mounts left over.
func (s *Solo) Warnings() []string {
	warnings := s.Machine.Warnings()
	var replaced bool
	s.Loop.Do(func() { replaced = len(s.Identity.FormerStores) > 0 })
	if replaced && s.hasUnexplained() {
		warnings = append(warnings, "this root's store was lost or replaced, so what it set up is left as it is; apply the same manifests again to adopt that")
	}
	return warnings
}

func (s *Solo) hasUnexplained() bool {
	for _, note := range s.Board.List(model.NodePrefix(s.Identity.Node)) {
		if note.State == api.StateUnknown {
			return true
		}
	}
	return false
}
