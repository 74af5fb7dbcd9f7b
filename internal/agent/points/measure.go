package points

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/meter"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/mount"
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
	space, counted := mount.SpaceOf(&stat)
	if !counted {
		return api.Usage{State: api.UsageNone, Reason: "its filesystem does not count its space"}, nil
	}
	usage := meter.Usage(space)
	if strings.HasPrefix(p.mount.Source, "/dev/") {
		usage.Device = p.mount.Source
	}
	return usage, nil
}
