package meter

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// image is what a look at a disk volume found.
type image struct {
	api.Usage
	size, allocated int64
	raw             bool
}

func measureImages(ctx context.Context, p pool.Pool, handles []string) []image {
	if len(handles) == 0 {
		return nil
	}
	// The kernel names the file behind a device without any symlink.
	dir, _ := filepath.EvalSymlinks(p.Dir(builtin.Disk))
	devices := map[string]string{}
	for device, file := range loop.Files() {
		if filepath.Dir(file) == dir {
			devices[filepath.Base(file)] = device
		}
	}
	images := make([]image, len(handles))
	for i, handle := range handles {
		if err := base.CheckHandle(builtin.Disk, handle); err != nil {
			images[i].Usage = unknown(err)
			continue
		}
		path := p.Data(builtin.Disk, handle)
		device := devices[filepath.Base(path)]
		staged := layout.Point{Volume: layout.VolumeID(builtin.Disk, handle)}.Mount(p.Root)
		found, err := measureImage(ctx, path, device, staged)
		if err != nil {
			found.Usage = unknown(err)
		}
		found.Image, found.Device = path, device
		images[i] = found
	}
	return images
}

// measureImage gives the image's size even when the time is up, since a sum of sizes
// is of no use unless it is whole.
func measureImage(ctx context.Context, path, device, staged string) (image, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return image{}, &fs.PathError{Op: "measure", Path: path, Err: err}
	}
	found := image{size: stat.Size, allocated: stat.Blocks * 512}
	var space mount.Space
	var err error
	found.raw, err = disk.Volume{Path: path}.Raw()
	switch {
	case err != nil:
		return found, err
	case found.raw:
		found.Usage = api.Usage{State: api.UsageNone, Reason: "it is a raw block volume"}
		return found, nil
	case device != "":
		space, err = mountedSpace(device, staged)
	case ctx.Err() != nil:
		found.Usage = noTime
		return found, nil
	default:
		space, err = idleSpace(path)
	}
	found.Usage = Usage(space)
	if errors.Is(err, mount.ErrStale) {
		found.Usage, err = api.Usage{State: api.UsageNone, Reason: err.Error() + ", so its use is known again once it is mounted"}, nil
	}
	return found, err
}

// mountedSpace asks the kernel, since a superblock lags behind while its image has a device.
func mountedSpace(device, staged string) (mount.Space, error) {
	busy := errors.New("it is being mounted, unmounted or checked")
	fd, err := unix.Open(staged, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return mount.Space{}, busy
	}
	defer unix.Close(fd)
	var top, node unix.Stat_t
	var stat unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &top), unix.Fstatfs(fd, &stat)); err != nil {
		return mount.Space{}, &fs.PathError{Op: "measure", Path: staged, Err: err}
	}
	// A container may lack the device's node.
	if unix.Stat(device, &node) == nil && node.Rdev != top.Dev || unix.Major(top.Dev) != loopMajor {
		return mount.Space{}, busy
	}
	space, _ := mount.SpaceOf(&stat)
	return space, nil
}

const loopMajor = 7

func idleSpace(path string) (mount.Space, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_NONBLOCK, 0)
	if err != nil {
		return mount.Space{}, err
	}
	defer file.Close()
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM) // only the first block is wanted
	return mount.SpaceIn(file)
}
