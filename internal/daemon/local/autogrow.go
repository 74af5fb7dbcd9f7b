package local

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/daemon/autogrow"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// noteGrowing tells the grower which of this node's volumes ask to grow by themselves.
func (m *Machine) noteGrowing(batch store.Batch) {
	if batch.Reset {
		m.grower.Reset()
	}
	for _, entry := range batch.Entries {
		var uses []model.Use
		if bytes.Contains(entry.Value, []byte(`"grow"`)) && model.Parse(entry.Key).Kind == model.KindAssignment {
			if a, err := store.Decode[model.Assignment](entry); err == nil && !a.Release {
				uses = slices.DeleteFunc(a.Uses, func(use model.Use) bool { return len(use.Grow) == 0 })
			}
		}
		m.grower.Set(entry.Key, uses)
	}
}

// growing is the machine as an autogrow.Node.
type growing struct{ *Machine }

func (g growing) MeasureMounted(ctx context.Context, source model.Source) (api.Usage, bool) {
	at := g.locate(source)
	if !at.mounted {
		return api.Usage{}, false
	}
	return g.measureAt(ctx, at), true
}

// Glance spares an idle disk volume the call to the helper. It does not check what is mounted
// there, so its figures decide nothing. ext4 and XFS answer from memory; other drivers'
// mounts may hang, and are left to the helper.
func (g growing) Glance(ctx context.Context, source model.Source) (autogrow.Counts, bool) {
	if source.Driver != builtin.Disk || source.Block {
		return autogrow.Counts{}, false
	}
	at := g.locate(source)
	if !at.mounted || at.Trouble != "" {
		return autogrow.Counts{}, false
	}
	path := at.Point.Mount(g.Path)
	counts, err := g.meters.glances.Ask(ctx, path, measurePatience, func() (autogrow.Counts, error) {
		var stat unix.Statfs_t
		err := unix.Statfs(path, &stat)
		return autogrow.Counts{Blocks: stat.Blocks, FreeBlocks: stat.Bavail, FreeInodes: stat.Ffree}, err
	})
	return counts, err == nil
}

func (g growing) Pool(ctx context.Context, source model.Source) (api.Pool, error) {
	if source.Driver != builtin.Disk {
		return api.Pool{}, nil
	}
	p, err := pool.Of(g.Path, source.Handle)
	if err != nil {
		return api.Pool{}, err
	}
	figures, err := g.meters.filesystems.Ask(ctx, p, poolPatience, func() (api.Pool, error) { return g.Helper.MeasureFilesystem(g.Ctx, p) })
	if err != nil {
		return api.Pool{}, errors.New(poolTrouble(p, err))
	}
	return figures, nil
}

func (g growing) Claim(ctx context.Context, ref api.Ref) (api.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, auditCallLimit)
	defer cancel()
	return g.Service.Claim(ctx, ref)
}

func (g growing) Resize(ctx context.Context, claim api.Ref, size int64) error {
	ctx, cancel := context.WithTimeout(ctx, auditCallLimit)
	defer cancel()
	_, err := g.Service.ResizeVolume(ctx, claim.Namespace, claim.Name, size)
	return err
}

func (g growing) ReportUngrown(volumes map[string]api.Growth) {
	g.Loop.Do(func() { g.Board.Set(model.UngrownPrefix+g.Identity.Node, model.Note{Ungrown: volumes}, time.Now()) })
}
