package local

import (
	"context"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
)

// FlushDisk implements apiserver.Flusher.
func (m *Machine) FlushDisk(ctx context.Context, handle string) error {
	err := m.Helper.FlushDisk(ctx, handle)
	m.watchDisks(ctx, handle)
	m.Loop.Do(func() { m.Node.Suspect(layout.Point{Volume: layout.VolumeID(builtin.Disk, handle)}) })
	return err
}
