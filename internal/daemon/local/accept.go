package local

import (
	"context"

	"github.com/belay-storage/belay/api"
)

// Accept implements apiserver.Local.
func (m *Machine) Accept(ctx context.Context, path string) ([]api.Acceptance, error) {
	if m.Path == "" { // the root does not exist
		return nil, nil
	}
	return m.Helper.Accept(ctx, path)
}
