package points

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// MeasureMount asks a mount how full it is, and blocks for as long as that hangs.
func (h *Host) MeasureMount(ctx context.Context, expect node.Expectation) (api.Usage, error) {
	p, sighting, err := h.examine(ctx, expect)
	switch {
	case err != nil:
		return api.Usage{}, err
	case p == nil:
		return api.Usage{}, errors.New(sighting.Detail)
	case p.mount.Root != "/":
		p.close()
		return api.Usage{State: api.UsageNone, Reason: "it is a directory of a filesystem that holds more than this volume"}, nil
	}
	fd, err := p.probeFD()
	p.close()
	if err != nil {
		return api.Usage{}, err
	}
	defer unix.Close(fd)
	var stat unix.Statfs_t
	if err := treewalk.Retry(func() error { return unix.Fstatfs(fd, &stat) }); err != nil {
		return api.Usage{}, fmt.Errorf("statfs %s: %w", p.path, err)
	}
	used, available := int64(stat.Blocks-stat.Bfree)*stat.Frsize, int64(stat.Bavail)*stat.Frsize
	if stat.Blocks == 0 || used < 0 || available < 0 {
		return api.Usage{State: api.UsageNone, Reason: "its filesystem does not count its space"}, nil
	}
	return api.Usage{State: api.UsageMeasured, Used: &used, Available: &available}, nil
}

// MeasureDir adds up the files of a volume of class dir, as far as it gets before
// ctx ends. It reads the data and not the mount, which it would keep busy.
func (h *Host) MeasureDir(ctx context.Context, handle string) (api.Usage, error) {
	path, err := base.DataPath(h.root, builtin.Dir, handle)
	if err != nil {
		return api.Usage{}, err
	}
	used, err := treewalk.Space(ctx, path)
	usage := api.Usage{State: api.UsagePartial, Used: &used}
	switch {
	case err == nil:
		usage.State = api.UsageMeasured
	case ctx.Err() != nil:
		usage.Reason = "there was no time to count all its files; run du -sx " + path
	case errors.Is(err, unix.EXDEV):
		usage.Reason = "what is mounted in " + path + " is not counted"
	case used == 0:
		return api.Usage{}, fmt.Errorf("%s: %w", path, err)
	default:
		usage.Reason = fmt.Sprintf("a part of %s cannot be read: %v", path, err)
	}
	return usage, nil
}
