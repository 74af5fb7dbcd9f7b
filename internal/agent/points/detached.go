package points

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// CheckDetached implements node.Host. Looking at every open file costs too much for
// each teardown, so it is done only where a mount has vanished.
func (h *Host) CheckDetached(ctx context.Context, request node.DetachedRequest) error {
	_, err := await(ctx, h, call{"look for detached users of", request.Point}, func() (struct{}, error) {
		if !request.Replaced && h.allMounted(request) {
			return struct{}{}, nil
		}
		return struct{}{}, checkDetached(ctx, request)
	})
	return err
}

func (h *Host) allMounted(request node.DetachedRequest) bool {
	paths := []string{request.Point.Mount(h.root)}
	for _, subPath := range request.SubPaths {
		paths = append(paths, request.Point.SubPath(h.root, subPath))
	}
	return !slices.ContainsFunc(paths, func(at string) bool {
		_, mounted, _ := mounts.At(at)
		return !mounted
	})
}

func checkDetached(ctx context.Context, request node.DetachedRequest) error {
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return err
	}
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	for i := range table {
		table[i] = withTrueRoot(table[i])
	}
	uses := detachedUses(usage)
	for _, filesystem := range request.Filesystems {
		if numberReused(filesystem) {
			continue
		}
		if i := slices.IndexFunc(uses, inVolume(filesystem, request.SubPaths, table)); i >= 0 {
			return busy(fmt.Sprintf("%s was unmounted lazily, and is still in use by %s", nameOfVolume(filesystem), who.Holds(uses[i])))
		}
	}
	return nil
}

// nameOfVolume gives the device too, if the volume is the whole of one.
func nameOfVolume(filesystem node.Filesystem) string {
	if name := deviceName(filesystem.Device); name != "" && (filesystem.Raw || filesystem.Root == "/") {
		return "the volume on /dev/" + name
	}
	return "the volume"
}

// detachedUses returns the uses through mounts that are in no table. It leaves out the
// probes, of this helper and of earlier ones, that wait on a detached copy of a mount.
func detachedUses(usage *mounts.Usage) []mounts.Use {
	var helper string
	if i := slices.IndexFunc(usage.Uses, func(use mounts.Use) bool { return use.Process.PID == os.Getpid() }); i >= 0 {
		helper = usage.Uses[i].Process.Command
	}
	var uses []mounts.Use
	for _, use := range usage.Uses {
		isProbe := use.Process.Command == helper && use.Path == "/"
		if use.Place.Path == "" && !isProbe {
			uses = append(uses, use)
		}
	}
	return uses
}

// inVolume returns a test for the detached uses that are of a volume. The kernel names
// such a file from the top of its mount, and does not say which directory that is. So
// the name is tried in each directory that belay has mounted, and the inodes are compared.
func inVolume(filesystem node.Filesystem, subPaths []string, table mounts.Table) func(mounts.Use) bool {
	if filesystem.Raw {
		return func(use mounts.Use) bool { return use.BlockDevice == filesystem.Device }
	}
	onDevice := func(use mounts.Use) bool { return use.Place.Device == filesystem.Device }
	place := mounts.Place{Device: filesystem.Device, Path: cmp.Or(filesystem.Root, "/")}
	ways := table.Paths(place)
	// With no way in, the volume cannot be told from the rest of its filesystem.
	if place.Path == "/" || len(ways) == 0 {
		return onDevice
	}
	return func(use mounts.Use) bool {
		// The files of btrfs have other device numbers than its mounts.
		if !onDevice(use) && filesystem.Type != "btrfs" {
			return false
		}
		return slices.ContainsFunc(append([]string{""}, subPaths...), func(top string) bool {
			return mayBe(path.Join(ways[0], top, use.Path), use)
		})
	}
}

// mayBe is false only if the file at a path is known not to be the one in use.
func mayBe(at string, use mounts.Use) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, at, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	if err != nil {
		return !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR)
	}
	return unix.Mkdev(stat.Dev_major, stat.Dev_minor) == use.Place.Device && stat.Ino == use.Inode
}
