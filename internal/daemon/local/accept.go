package local

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/recordfiles"
)

// Accept implements apiserver.Local.
func (m *Machine) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	if m.Path == "" { // the root does not exist
		return nil, nil
	}
	done, err := m.Helper.Accept(ctx, path)
	if !m.ReadOnly {
		m.Loop.Do(m.Node.List) // what was accepted may hold other volumes
	}
	return done, err
}

// VetPool implements apiserver.Pools.
func (m *Machine) VetPool(ctx context.Context, path string) error {
	if m.Path == "" { // the root does not exist
		return nil
	}
	return m.Helper.VetPool(ctx, path)
}

// DataTroubles implements apiserver.Pools.
func (m *Machine) DataTroubles(ctx context.Context, questions []recordfiles.Question) ([]*recordfiles.Trouble, error) {
	if m.Path == "" || len(questions) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, conditionPatience)
	defer cancel()
	return m.Helper.DataTroubles(ctx, questions)
}
