package points

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
)

// CheckCopies implements node.Host. A driver removes the mount point after its
// unmount, which takes every copy out of its table while open files go on writing.
func (h *Host) CheckCopies(ctx context.Context, request node.CopiesRequest) error {
	if len(request.Filesystems) == 0 {
		return nil
	}
	_, err := await(ctx, h, call{"look for copies of", request.Point}, func() (struct{}, error) {
		return struct{}{}, h.checkCopies(ctx, request.Point, request.Filesystems)
	})
	return err
}

func (h *Host) checkCopies(ctx context.Context, point layout.Point, filesystems []node.Filesystem) error {
	home, err := h.locate()
	if err != nil {
		return err
	}
	name := path.Base(point.Dir(h.root)) + "/" + layout.MountName
	scan, err := h.conclusive(h.index.Scan(ctx, func(m *mounts.Mount) bool { return m.Path == "/dev" || strings.Contains(m.Path, name) }))
	if err != nil {
		return err
	}
	found := scan.MountsOn(home.placeOf(strings.TrimPrefix(point.Mount(h.root), h.root+"/")))
	for _, other := range found {
		// A mount that belay never saw is one that a driver made in its own namespace.
		shows := func(f node.Filesystem) bool { return showing(f, scan.Namespaces[0].Mounts)(withTrueRoot(other.Mount)) }
		if other.Namespace.Self || !slices.ContainsFunc(filesystems, shows) {
			continue
		}
		if !slices.ContainsFunc(found, func(own mounts.Entry) bool { return own.Namespace.Self && follows(scan, other, own) }) {
			return busy("the volume is still " + mountedIn(other.Namespace, other.Mount))
		}
	}
	return nil
}

// follows reports whether unmounting own unmounts other, or fails if that is in use.
func follows(scan *mounts.Scan, other, own mounts.Entry) bool {
	// The kernel passes over a copy that has a mount of its own inside.
	if other.Mount.Origin() != own.Mount.Origin() || children(other) > children(own) {
		return false
	}
	group, receiver := parentOf(own).Shared, parentOf(other)
	// The bound ends a cycle, which tables read at different times can form.
	for hops := 0; group != 0 && hops <= len(scan.Namespaces); hops++ {
		if receiver.Shared == group || receiver.Master == group || receiver.PropagateFrom == group {
			return true
		}
		if receiver.Master == 0 {
			break
		}
		receiver = memberOf(scan, receiver.Master)
	}
	return false
}

func children(e mounts.Entry) (n int) {
	for _, m := range e.Namespace.Mounts {
		if m.Parent == e.Mount.ID {
			n++
		}
	}
	return n
}

func parentOf(e mounts.Entry) mounts.Mount {
	if i := slices.IndexFunc(e.Namespace.Mounts, func(m mounts.Mount) bool { return m.ID == e.Mount.Parent }); i >= 0 {
		return e.Namespace.Mounts[i]
	}
	return mounts.Mount{}
}

// memberOf returns any mount of a peer group, for peers have one master.
func memberOf(scan *mounts.Scan, group int) mounts.Mount {
	for _, ns := range scan.Namespaces {
		if i := slices.IndexFunc(ns.Mounts, func(m mounts.Mount) bool { return m.Shared == group }); i >= 0 {
			return ns.Mounts[i]
		}
	}
	return mounts.Mount{}
}
