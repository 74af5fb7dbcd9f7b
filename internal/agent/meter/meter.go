// Package meter measures a pool and the built-in volumes in it, mounted or not. It
// changes nothing. Its calls can block on a disk, so they belong in the helper.
package meter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// Meter remembers what took long to measure. Its zero value is ready, and it is safe
// for concurrent use.
type Meter struct{ walks walks }

// Request says what to measure, and at what cost.
type Request struct {
	Pool pool.Pool
	// Budget is the time after which no more is measured.
	Budget time.Duration
	// Rest is how many times as long as a walk took its figure is used again.
	Rest int
	// Dirs and Images are the handles of volumes in the pool. Meter.Pool ignores them.
	Dirs, Images []string
}

// Usages has one answer for each handle of a request.
type Usages struct{ Dirs, Images []api.Usage }

var noTime = api.Usage{State: api.UsageUnknown, Reason: "there was no time left for it; ask for it by name"}

// Volumes measures some of a pool's volumes.
func (m *Meter) Volumes(ctx context.Context, r Request) (Usages, error) {
	if err := r.Pool.Probe(); err != nil {
		return Usages{}, err
	}
	dirs, images := m.measure(ctx, r)
	usages := Usages{Dirs: dirs}
	for _, image := range images {
		usages.Images = append(usages.Images, image.Usage)
	}
	return usages, nil
}

// measure leaves to the walks what the images have not taken of the budget.
func (m *Meter) measure(ctx context.Context, r Request) ([]api.Usage, []image) {
	ctx, cancel := context.WithTimeout(ctx, r.Budget)
	defer cancel()
	images := measureImages(ctx, r.Pool, r.Images)
	return m.walks.measure(ctx, r), images
}

// Pool measures a pool with all that is in it.
func (m *Meter) Pool(ctx context.Context, r Request) (api.Pool, error) {
	figures, err := Filesystem(r.Pool)
	if err != nil {
		return figures, err
	}
	r.Dirs, err = handles(r.Pool, builtin.Dir, "")
	if err != nil {
		return figures, err
	}
	r.Images, err = handles(r.Pool, builtin.Disk, ".img")
	if err != nil {
		return figures, err
	}
	dirs, images := m.measure(ctx, r)
	figures.Volumes, figures.Unreserved = len(dirs)+len(images), len(dirs)
	add := func(usage api.Usage) {
		figures.Partial = figures.Partial || usage.State != api.UsageMeasured
		if usage.Used != nil {
			figures.Used += *usage.Used
		}
	}
	for _, usage := range dirs {
		add(usage)
	}
	for _, image := range images {
		figures.Promised += image.size
		if image.allocated < image.size {
			figures.Unreserved++
		}
		if image.raw { // only its user knows what in it is data
			figures.Used += min(image.allocated, image.size)
		} else {
			add(image.Usage)
		}
	}
	return figures, nil
}

// Filesystem returns those of a pool's figures that need no look at its volumes.
func Filesystem(p pool.Pool) (api.Pool, error) {
	if err := p.Probe(); err != nil {
		return api.Pool{}, err
	}
	// The images may have a disk of their own, and the default pool is made at its first use.
	var stat unix.Statfs_t
	var err error
	for _, dir := range []string{p.Dir(builtin.Disk), p.Dir(builtin.Dir), p.Path, p.Root} {
		err = unix.Statfs(dir, &stat)
		if !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if err != nil {
		return api.Pool{}, &fs.PathError{Op: "measure", Path: p.Path, Err: err}
	}
	space, _ := mount.SpaceOf(&stat)
	figures := api.Pool{Size: space.Size, Taken: space.Used, Free: space.Available, Inodes: Usage(space).Inodes}
	figures.Trash, err = p.Trash().Bytes()
	return figures, err
}

// Usage presents a filesystem's figures.
func Usage(space mount.Space) api.Usage {
	usage := api.Usage{State: api.UsageMeasured, Used: &space.Used, Available: &space.Available}
	if space.UsedInodes > 0 {
		usage.Inodes = &api.Inodes{Used: space.UsedInodes, Available: space.FreeInodes}
	}
	return usage
}

func handles(p pool.Pool, kind, suffix string) ([]string, error) {
	entries, err := os.ReadDir(p.Dir(kind))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var found []string
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), suffix)
		if ok && base.CheckHandle(kind, name) == nil && name != "lost+found" {
			found = append(found, p.Handle(name))
		}
	}
	return found, err
}

func unknown(err error) api.Usage { return api.Usage{State: api.UsageUnknown, Reason: err.Error()} }
