package points

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// Finish implements node.Host. It does not compare Expectation.Filesystem,
// since a driver that publishes again may have mounted the volume anew.
func (h *Host) Finish(ctx context.Context, request node.FinishRequest) (node.Sighting, error) {
	request.Filesystem = node.Filesystem{}
	return await(ctx, h, call{"verify", request.Point}, func() (node.Sighting, error) {
		p, sighting, err := h.examine(ctx, request.Expectation)
		if err == nil && sighting.Health == node.Wrong && request.ReadOnly {
			if err := h.makeReadOnly(ctx, request.Expectation); err != nil {
				return node.Sighting{}, err
			}
			p, sighting, err = h.examine(ctx, request.Expectation)
		}
		if p == nil {
			if sighting.Health == node.Unmounted {
				sighting.Detail += h.elsewhere(ctx, request.Point)
			}
			return sighting, err
		}
		defer p.close()
		// A device node's mount has the context of /dev, not of the volume.
		if label, ok := p.mount.Option("context"); ok && !request.Block {
			if request.Label != "" && !sameLabel(label, request.Label) {
				sighting.Health = node.Wrong
				sighting.Detail = fmt.Sprintf("%s has the SELinux context %s, but the workload needs %s", p.path, label, request.Label)
				return sighting, nil
			}
			request.Relabel = false
		}
		writable := !request.ReadOnly && sighting.Health == node.Healthy
		if writable {
			if err := giveTop(p.fd, request.Owner); err != nil {
				return node.Sighting{}, err
			}
			if err := h.applyOwnership(ctx, p, sighting.Filesystem, request); err != nil {
				return node.Sighting{}, err
			}
		}
		for _, subPath := range request.SubPaths {
			if err := bindSubPath(ctx, p, subPath, request.Point.SubPath(h.root, subPath), request.ReadOnly, writable); err != nil {
				return node.Sighting{}, fmt.Errorf("subPath %s: %w", subPath, err)
			}
		}
		return sighting, nil
	})
}

func (h *Host) applyOwnership(ctx context.Context, p *pinned, volume node.Filesystem, request node.FinishRequest) error {
	want := ownership{group: noGroup}
	if group := request.Group; group != nil {
		if *group < 0 || *group > math.MaxInt32 {
			return base.Errorf(driver.Rejected, "fsGroup %d is not a group ID", *group)
		}
		want.group = int(*group)
	}
	if request.Relabel {
		if err := checkLabel(request.Label); err != nil {
			return err
		}
		want.label = request.Label
	}
	if want == (ownership{group: noGroup}) {
		return nil
	}
	fd := p.fd
	if !p.mounted {
		// The device that a driver has linked to is the volume, not the link.
		device, err := mount.Open(p.path, 0)
		if err != nil {
			return err
		}
		defer device.Close()
		fd = int(device.Fd())
		if stat, err := cachedStat(fd); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
			return fmt.Errorf("%s is no longer a block device", p.path)
		}
	}
	neighbours := slices.DeleteFunc(slices.Clone(request.Neighbours), func(n node.Neighbour) bool { return !sharesFiles(n, volume) })
	if len(neighbours) > 0 && request.Group != nil {
		var top unix.Stat_t
		if err := unix.Fstat(fd, &top); err != nil {
			return err
		}
		if int(top.Gid) == want.group {
			// The modes stay as the first workload has them, since a database checks its own.
			want.group = noGroup
		} else if err := node.CheckGroup(*request.Group, neighbours); err != nil {
			return err
		}
	}
	return h.own(ctx, request.Point, fd, p.mount.ID, want, request.GroupAlways)
}

// sharesFiles reports whether a neighbour shows some of the volume's files. A hostPath
// above the volume does not count, since it shows the node and does not own what is
// beneath it.
func sharesFiles(n node.Neighbour, volume node.Filesystem) bool {
	own := mounts.Place{Device: volume.Device, Path: cmp.Or(volume.Root, "/")}
	theirs := mounts.Place{Device: n.Filesystem.Device, Path: cmp.Or(n.Filesystem.Root, "/")}
	return n.Same || own.Contains(theirs) || n.Owner && theirs.Contains(own)
}

// bindSubPath mounts the very descriptor that was resolved beneath the volume,
// so no symlink can be swapped in between.
func bindSubPath(ctx context.Context, volume *pinned, subPath, at string, readOnly, create bool) error {
	old, mounted, err := mounts.At(at)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// An existing bind is kept even if its source was renamed, since a workload may be using
	// it.
	right := func(source mounts.Mount) bool {
		return mounted && source.Origin().Contains(old.Origin()) && (old.ReadOnly() || !readOnly)
	}
	if right(volume.mount) {
		return nil
	}
	fd, err := resolveSubPath(volume.fd, subPath, create)
	if err != nil {
		return err
	}
	source := os.NewFile(uintptr(fd), subPath)
	defer source.Close()
	// It may be on a mount inside the volume.
	if holder, _, err := mounts.Of(fd); err != nil || right(holder) {
		return err
	}
	var options mount.Options
	if readOnly {
		options.Set = unix.MOUNT_ATTR_RDONLY
	}
	tree, err := mount.CloneAll(source, options)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := mount.UnmountAll(ctx, at); err != nil {
		return err
	}
	return tree.Attach(at)
}

func resolveSubPath(volume int, subPath string, create bool) (int, error) {
	fd, err := openBeneath(volume, subPath, 0, 0)
	if errors.Is(err, unix.ENOENT) && create {
		err = makeSubPath(volume, subPath)
		if err == nil {
			fd, err = openBeneath(volume, subPath, 0, 0)
		}
	}
	switch {
	case errors.Is(err, unix.EXDEV):
		return -1, errors.New("it leads outside the volume; remove the symlink on its way, or make that relative and keep it inside")
	case errors.Is(err, unix.ENOENT) && !create:
		return -1, errors.New("it does not exist, and cannot be made on a read-only volume")
	case errors.Is(err, unix.ENOENT):
		return -1, errors.New("a symlink on its way leads to nothing; remove the link, or make what it names")
	default:
		return fd, err
	}
}

// makeSubPath makes the directories that are missing, with the mode of the
// volume's root, so that whoever may write there may write in them.
func makeSubPath(volume int, subPath string) error {
	var root unix.Stat_t
	if err := unix.Fstat(volume, &root); err != nil {
		return err
	}
	parent := "."
	for name := range strings.SplitSeq(path.Clean(subPath), "/") {
		dir, err := openBeneath(volume, parent, unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		err = makeDirAt(dir, name, root.Mode&0o7777)
		unix.Close(dir)
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		parent += "/" + name
	}
	return nil
}

func makeDirAt(parent int, name string, mode uint32) error {
	if err := unix.Mkdirat(parent, name, mode); err != nil {
		return err
	}
	fd, err := openBeneath(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW, unix.RESOLVE_NO_XDEV)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// mkdir applies the umask. A filesystem without modes refuses, and needs none.
	if err := unix.Chmod(byDescriptor(fd), mode); err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return nil
}
