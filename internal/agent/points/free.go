package points

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// CheckUnused implements node.Host.
func (h *Host) CheckUnused(ctx context.Context, request node.UnusedRequest) error {
	if len(request.Filesystems) == 0 {
		return nil
	}
	_, err := await(ctx, h, call{"look for users of", layout.Point{Volume: request.Volume}}, func() (struct{}, error) {
		return struct{}{}, h.free(ctx, request)
	})
	return err
}

func (h *Host) free(ctx context.Context, request node.UnusedRequest) error {
	home, err := h.locate()
	if err != nil {
		return err
	}
	result, err := h.conclusive(h.index.Scan(ctx, h.mayShow(request.Volume, request.Filesystems)))
	if err != nil {
		return err
	}
	namespaces := result.Namespaces
	for _, filesystem := range request.Filesystems {
		// A bind of belay's own directory was never the volume.
		bare := !filesystem.Raw && home.holds(mounts.Place{Device: filesystem.Device, Path: filesystem.Root})
		if bare || numberReused(filesystem) {
			continue
		}
		found := findMounts(namespaces, home, request.Volume, showing(filesystem, namespaces[0].Mounts))
		has := func(o owner) bool {
			return slices.ContainsFunc(found, func(v volumeMount) bool { return v.owner == o })
		}
		if request.Staged && !has(ownStaging) {
			continue
		}
		if request.Borrowed {
			found = withoutHostsOwn(found, request.DirName)
		}
		if user, ok := firstUser(directFirst(found), request.Staged); ok {
			return busy("the volume is still " + mountedIn(user.ns, user.Mount))
		}
		whole := filesystem.Raw || filesystem.Root == "/" && onDisk(filesystem.Device)
		if request.Staged || request.Borrowed || !whole || has(otherVolume) || mountedForAnother(namespaces[0].Mounts, request.Volume, filesystem.Device) {
			continue
		}
		if err := checkDeviceFree(ctx, filesystem); err != nil {
			return err
		}
	}
	return nil
}

// numberReused reports that another block device now has the filesystem's number.
func numberReused(filesystem node.Filesystem) bool {
	seq := diskSeq(filesystem.Device)
	return seq != 0 && filesystem.DiskSeq != 0 && seq != filesystem.DiskSeq
}

// mayShow returns a filter for the mounts that free has to see. The index does not notice
// renames, and one can have moved a volume that is a directory, or moved any bind's source
// into it. So the filter trusts a recorded root only for other volumes' points.
func (h *Host) mayShow(volume string, filesystems []node.Filesystem) func(*mounts.Mount) bool {
	staging, workloads := path.Join(h.root, layout.Staging)+"/", path.Join(h.root, layout.Workloads)+"/"
	raw := slices.ContainsFunc(filesystems, func(f node.Filesystem) bool { return f.Raw })
	isAnothers := func(at string) bool {
		rest, ok := strings.CutPrefix(at, workloads)
		if !ok {
			rest, ok = strings.CutPrefix(at, staging)
		}
		return ok && !strings.HasPrefix(rest, volume) && strings.Count(rest, "/") == 1
	}
	return func(m *mounts.Mount) bool {
		if raw {
			return true
		}
		for i := range filesystems {
			if f := &filesystems[i]; m.Device == f.Device && (strings.HasPrefix(m.Root, f.Root) || m.Root == "/" || !isAnothers(m.Path)) {
				return true
			}
		}
		return false
	}
}

// owner says whose record explains a mount.
type owner int

const (
	nobody owner = iota
	ownStaging
	ownTarget
	otherVolume
	// otherRoot is this volume's point in another belay root on this kernel.
	otherRoot
)

// volumeMount is one mount of a volume, in any namespace.
type volumeMount struct {
	mounts.Mount
	ns    *mounts.Namespace
	owner owner
	// on is the place that it is mounted on, which its copies share.
	on mounts.Place
}

// showing returns a test for the mounts that show a volume, or a part of it.
func showing(filesystem node.Filesystem, own mounts.Table) func(mounts.Mount) bool {
	if !filesystem.Raw {
		volume := mounts.Place{Device: filesystem.Device, Path: cmp.Or(filesystem.Root, "/")}
		return func(m mounts.Mount) bool {
			return volume.Contains(m.Origin()) && (filesystem.Type == "" || m.Type == filesystem.Type) &&
				(filesystem.Origin == "" || originOf(m) == filesystem.Origin)
		}
	}
	dev, _ := own.Holding("/dev")
	name := deviceName(filesystem.Device)
	return func(m mounts.Mount) bool {
		return name != "" && !m.Deleted && m.Root == "/"+name && (m.Type == "devtmpfs" || m.Device == dev.Device)
	}
}

func findMounts(namespaces []mounts.Namespace, home pointDirs, volume string, shows func(mounts.Mount) bool) []volumeMount {
	var found []volumeMount
	for i := range namespaces {
		ns := &namespaces[i]
		var byID map[int]*mounts.Mount
		for _, m := range ns.Mounts {
			m = withTrueRoot(m)
			if !shows(m) {
				continue
			}
			if byID == nil {
				byID = indexByID(ns.Mounts)
			}
			v := volumeMount{Mount: m, ns: ns, owner: ownerOf(m, byID, home, volume)}
			if parent := byID[m.Parent]; parent != nil {
				v.on, _ = parent.Place(m.Path)
			}
			found = append(found, v)
		}
	}
	return found
}

func ownerOf(m mounts.Mount, byID map[int]*mounts.Mount, home pointDirs, volume string) owner {
	point, dir, ok := pointOf(m.Path)
	if !ok {
		return nobody
	}
	if point.Volume != volume {
		return otherVolume
	}
	// Find the mount that the point's directory is on, beneath any stack.
	parent := byID[m.Parent]
	for hops := 0; parent != nil && fspath.Contains(dir, parent.Path) && hops < len(byID); hops++ {
		parent = byID[parent.Parent]
	}
	if parent != nil {
		if place, ok := parent.Place(dir); ok && !home.holds(place) {
			return otherRoot
		}
	}
	if point.Target == "" {
		return ownStaging
	}
	return ownTarget
}

// indexByID lacks the parent of a mount at the edge of a chroot.
func indexByID(table mounts.Table) map[int]*mounts.Mount {
	index := make(map[int]*mounts.Mount, len(table))
	for i := range table {
		index[table[i].ID] = &table[i]
	}
	return index
}

// pointOf recognises a point by the end of a mount's path, which is the same
// wherever a namespace has the root. It also returns the point's directory.
// What is mounted inside a target's volume is not at the point.
func pointOf(at string) (layout.Point, string, bool) {
	parts := strings.Split(at, "/")
	for i := len(parts) - 3; i >= 0; i-- {
		if point, ok := layout.ParsePoint(parts[i] + "/" + parts[i+1]); ok {
			return point, strings.Join(parts[:i+2], "/"), point.Target == "" || i == len(parts)-3
		}
	}
	return layout.Point{}, "", false
}

// firstUser returns the first mount that counts as use. It skips the points of other
// volumes and roots, and their workloads' binds of those. That also handles a device
// number that has since gone to another volume.
func firstUser(found []volumeMount, staged bool) (volumeMount, bool) {
	explained := map[string]bool{}
	for _, v := range found {
		if v.owner == otherVolume || v.owner == otherRoot {
			explained[v.Root] = true
		}
	}
	for _, v := range found {
		if v.owner == ownTarget || v.owner == ownStaging && !staged {
			return v, true
		}
		if v.owner != nobody {
			continue
		}
		dir := v.Root
		for !explained[dir] && dir != "/" && dir != "." {
			dir = path.Dir(dir)
		}
		if !explained[dir] {
			return v, true
		}
	}
	return volumeMount{}, false
}

// mountedForAnother reports that another volume's point shows a filesystem on the device.
func mountedForAnother(table mounts.Table, volume string, device uint64) bool {
	return slices.ContainsFunc(table, func(m mounts.Mount) bool {
		if m.Device != device {
			return false
		}
		point, _, ok := pointOf(m.Path)
		return ok && point.Volume != volume
	})
}

// checkDeviceFree finds the users that no mount table shows.
func checkDeviceFree(ctx context.Context, filesystem node.Filesystem) error {
	device := filesystem.Device
	if gone(device) {
		return nil
	}
	claim := checkUnclaimed(device)
	claimed := errors.Is(claim, errClaimed)
	if claim != nil && !claimed {
		return claim
	}
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return err
	}
	uses := slices.Concat(usage.OfBlockDevice(device), usage.Of(mounts.Place{Device: device, Path: "/"}))
	name := "/dev/" + deviceName(device)
	switch {
	case len(uses) > 0:
		return busy(fmt.Sprintf("%s is still in use by %s", name, who.Holds(uses[0])))
	case claimed:
		return busy(name + " is still in use, by a device on top of it or by a mount that is detached or that belay cannot see")
	case usage.Incomplete != nil && filesystem.Raw:
		// The exclusive open rules out a filesystem's users, but not a raw volume's.
		return busy(fmt.Sprintf("cannot tell whether %s is in use: %v", name, usage.Incomplete))
	default:
		return nil
	}
}
