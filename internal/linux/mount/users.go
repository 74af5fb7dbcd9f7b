package mount

import (
	"context"
	"fmt"
	"os"

	"github.com/belay-storage/belay/internal/linux/oserr"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

const unseenUser = "something that /proc does not show, such as a loop device, a swap file or another container"

// usersOfMount names what keeps a mount, or one of its copies, busy.
func usersOfMount(ctx context.Context, m mounts.Mount) string {
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return unseenUser
	}
	uses := usage.OfMount(m)
	if len(uses) == 0 {
		uses = usage.Of(m.Origin())
	}
	if len(uses) == 0 {
		return unseenUser
	}
	return list(uses)
}

// UsersOfDevice names what has a block device open or mounted.
func UsersOfDevice(ctx context.Context, device uint64) string {
	if usage, err := mounts.ScanUsage(ctx); err == nil {
		if uses := append(usage.OfBlockDevice(device), usage.Of(mounts.Place{Device: device, Path: "/"})...); len(uses) > 0 {
			return list(uses)
		}
	}
	if where, _ := findMount(ctx, func(m mounts.Mount) bool { return m.Device == device }); where != "" {
		return where
	}
	return unseenUser
}

// RefuseBound fails while a device node is bound anywhere. Such a bind does not keep the
// device open, so it would later lead to whichever device got the same number.
func RefuseBound(ctx context.Context, node *os.File) error {
	home, _, err := mounts.Of(int(node.Fd()))
	if err != nil {
		return err
	}
	place, ok := home.Place(node.Name())
	if !ok {
		return fmt.Errorf("%s is not beneath its mount at %s", node.Name(), home.Path)
	}
	where, err := findMount(ctx, func(m mounts.Mount) bool { return m.Origin() == place })
	switch {
	case where != "":
		return oserr.Busyf("%s is in use by %s", node.Name(), where)
	case err != nil:
		return oserr.Busyf("cannot tell whether %s is in use: %v", node.Name(), err)
	default:
		return nil
	}
}

// findMount describes the first match in any namespace.
func findMount(ctx context.Context, match func(mounts.Mount) bool) (string, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return "", err
	}
	for _, namespace := range scan.Namespaces {
		for _, m := range namespace.Mounts {
			switch {
			case !match(m):
			case namespace.Self:
				return "a mount at " + m.Path, nil
			default:
				return "a mount " + who.Mounted(&namespace, m), nil
			}
		}
	}
	return "", scan.Incomplete
}

func list(uses []mounts.Use) string {
	if len(uses) == 1 {
		return who.Holds(uses[0])
	}
	return fmt.Sprintf("%s (%d more files are in use)", who.Holds(uses[0]), len(uses)-1)
}
