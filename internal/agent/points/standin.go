package points

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// standInSource names a stand-in in the mount table. A stand-in is an empty tmpfs that
// belay mounts at a point, for a driver whose teardown fails when it finds nothing to
// unmount.
const standInSource = "belay-stand-in"

func isStandIn(m mounts.Mount) bool { return m.Type == "tmpfs" && m.Source == standInSource }

// StandIn implements node.Host.
func (h *Host) StandIn(ctx context.Context, point layout.Point) (node.Vacancy, error) {
	return await(ctx, h, call{"stand in at", point}, func() (node.Vacancy, error) {
		path := point.Mount(h.root)
		if _, _, err := mounts.At(point.Dir(h.root)); errors.Is(err, fs.ErrNotExist) {
			return node.Cleared, nil
		}
		switch _, mounted, err := mounts.At(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil || mounted || !isEmptyDir(path):
			return node.Occupied, err
		}
		tree, err := mount.New("tmpfs", standInSource, mount.Options{Set: unix.MOUNT_ATTR_RDONLY})
		if err != nil {
			return node.Occupied, err
		}
		defer tree.Close()
		return node.StoodIn, tree.Attach(path)
	})
}

// dropStandIn removes one that the driver, or a belay that was killed, has left.
func dropStandIn(ctx context.Context, path string) error {
	if m, mounted, err := mounts.At(path); err == nil && mounted && isStandIn(m) {
		return unmountTop(ctx, m)
	}
	return nil
}
