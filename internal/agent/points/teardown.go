package points

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// mountsAt returns the mounts at and below a point's mount point.
func (h *Host) mountsAt(ctx context.Context, point layout.Point) (mounts.Table, error) {
	path := point.Mount(h.root)
	if _, _, err := mounts.At(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	table, err := h.index.Select(ctx, func(m *mounts.Mount) bool { return strings.HasPrefix(m.Path, path) })
	return table.Under(path), err
}

// UnmountExtras implements node.Host.
func (h *Host) UnmountExtras(ctx context.Context, point layout.Point) ([]node.Filesystem, error) {
	return await(ctx, h, call{"loosen", point}, func() ([]node.Filesystem, error) {
		if err := h.CheckUsersVisible(); err != nil {
			return nil, err
		}
		if err := errors.Join(dropStandIn(ctx, point.Mount(h.root)), h.dropReadOnlyLoop(ctx, point)); err != nil {
			return nil, err
		}
		entries, err := names(point.Dir(h.root))
		if err != nil && !errors.Is(err, unix.ENOTDIR) {
			return nil, err
		}
		for _, name := range entries {
			if strings.HasPrefix(name, layout.SubPathPrefix) {
				if err := mount.UnmountAll(ctx, filepath.Join(point.Dir(h.root), name)); err != nil {
					return nil, err
				}
			}
		}
		table, err := h.mountsAt(ctx, point)
		if err != nil {
			return nil, err
		}
		return h.filesystemsAt(point.Mount(h.root), table)
	})
}

func (h *Host) filesystemsAt(path string, table mounts.Table) ([]node.Filesystem, error) {
	direct := directMounts(table)
	var found []node.Filesystem
	for _, m := range slices.Backward(table) {
		filesystem := filesystemOf(m)
		if slices.Contains(direct, m) {
			home, err := h.locate()
			if err != nil {
				return nil, err
			}
			filesystem = volumeOf(m, home[layout.Staging].Device)
		}
		if !slices.Contains(found, filesystem) {
			found = append(found, filesystem)
		}
	}
	if len(table) == 0 {
		if raw, ok := rawVolumeAt(path); ok {
			found = append(found, raw)
		}
	}
	return found, nil
}

// ClearObstacles implements node.Host. It learns that a mount is dead from a probe, so
// a hung one costs it a probe's time and is left alone.
func (h *Host) ClearObstacles(ctx context.Context, point layout.Point) (string, error) {
	return await(ctx, h, call{"unblock", point}, func() (string, error) {
		path := point.Mount(h.root)
		for {
			table, err := h.mountsAt(ctx, point)
			if err != nil {
				return "", err
			}
			if len(table) == 0 {
				break
			}
			if unmounted, err := h.unmountDead(ctx, directMounts(table)); err != nil || !unmounted {
				return "", err
			}
		}
		// A driver may keep files in its staging directory until it has unstaged.
		if point.Target == "" {
			return "", nil
		}
		content, err := inspect(path)
		if err != nil || content != someData && content != emptyDirs {
			return "", err
		}
		if err := h.checkUnmountedEverywhere(ctx, path, mounts.ScanNamespaces); err != nil {
			return "", err
		}
		q := h.quarantineFor(point.Dir(h.root))
		err = q.dispose(path)
		return q.used, err
	})
}

// unmountDead reports whether it has uncovered anything.
func (h *Host) unmountDead(ctx context.Context, table mounts.Table) (bool, error) {
	unmounted := false
	for _, m := range table {
		p, err := pin(m.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return false, err
		}
		var reply answer
		if p.mounted {
			reply, err = h.ask(ctx, p)
		}
		p.close()
		if err != nil {
			return false, err
		}
		if reply.health != node.Dead {
			continue
		}
		if err := unmountTop(ctx, p.mount); err != nil {
			return false, err
		}
		now, _, _ := mounts.At(m.Path)
		unmounted = unmounted || now.ID != p.mount.ID
	}
	return unmounted, nil
}

// UnmountAll unmounts all that is at or below a point's mount point, in place of a
// driver that is not known. It is never lazy.
func (h *Host) UnmountAll(ctx context.Context, point layout.Point) error {
	_, err := await(ctx, h, call{"evict", point}, func() (struct{}, error) {
		table, err := h.mountsAt(ctx, point)
		for _, m := range directMounts(table) {
			if err == nil {
				err = mount.UnmountAll(ctx, m.Path)
			}
		}
		return struct{}{}, err
	})
	return err
}

// Clear implements node.Host.
func (h *Host) Clear(ctx context.Context, point layout.Point) (string, error) {
	return await(ctx, h, call{"clear", point}, func() (string, error) {
		h.mu.Lock()
		delete(h.walks, point)
		h.mu.Unlock()
		q := h.quarantineFor(point.Dir(h.root))
		err := h.clear(ctx, point.Dir(h.root), q)
		return q.used, err
	})
}

func (h *Host) clear(ctx context.Context, dir string, q *quarantine) error {
	kind, err := kindOf(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if kind != unix.S_IFDIR {
		return q.take(dir)
	}
	entries, err := names(dir)
	if err != nil {
		return err
	}
	isMarker := func(name string) bool { return name == newMarkerName || name == layout.MarkerName }
	others := slices.DeleteFunc(slices.Clone(entries), isMarker)
	if slices.Equal(others, []string{layout.MountName}) && isEmptyDir(filepath.Join(dir, layout.MountName)) {
		err = h.removeMountPoint(ctx, dir)
	} else if len(others) > 0 {
		err = h.disposeOf(ctx, dir, others, q)
	}
	if err != nil {
		return err
	}
	for _, name := range entries {
		if !isMarker(name) {
			continue
		}
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return rmdir(dir)
}

func rmdir(dir string) error {
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}

// removeMountPoint needs no read of the whole table: the kernel refuses to remove
// a directory while this namespace has a mount on it, by whatever name.
func (h *Host) removeMountPoint(ctx context.Context, dir string) error {
	suffix := filepath.Base(dir) + "/" + layout.MountName
	err := h.checkUnmountedEverywhere(ctx, dir, func(ctx context.Context) (*mounts.Scan, error) {
		return h.index.Scan(ctx, func(m *mounts.Mount) bool { return strings.HasSuffix(m.Path, suffix) })
	})
	if err != nil {
		return err
	}
	return rmdir(filepath.Join(dir, layout.MountName))
}

func (h *Host) disposeOf(ctx context.Context, dir string, entries []string, q *quarantine) error {
	for _, name := range entries {
		// Checking for a mount in this namespace first is far cheaper than the scan.
		if _, err := kindOf(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := h.checkUnmountedEverywhere(ctx, dir, mounts.ScanNamespaces); err != nil {
		return err
	}
	for _, name := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := q.dispose(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// checkUnmountedEverywhere is Busy while anything at or beneath a path of the
// root is a mount point in any namespace. The kernel refuses to remove one only
// in the caller's own, and detaches the others under their users.
func (h *Host) checkUnmountedEverywhere(ctx context.Context, path string, scan func(context.Context) (*mounts.Scan, error)) error {
	home, err := h.locate()
	if err != nil {
		return err
	}
	namespaces, err := h.conclusive(scan(ctx))
	if err != nil {
		return err
	}
	if found := namespaces.MountsOn(home.placeOf(strings.TrimPrefix(path, h.root+"/"))); len(found) > 0 {
		return busy(fmt.Sprintf("%s still has a filesystem %s", path, mountedIn(found[0].Namespace, found[0].Mount)))
	}
	return nil
}

// Sweep clears the entries of staging/ and workloads/ that are not named as
// points. It returns a line for each that it kept or quarantined, which stays
// the same for as long as the cause does.
func (h *Host) Sweep(ctx context.Context) (problems []string, err error) {
	_, strays, err := list(h.root)
	for _, path := range strays {
		q := h.quarantineFor(path)
		err := h.sweep(ctx, path, q)
		switch {
		case ctx.Err() != nil:
			return problems, ctx.Err()
		case driver.CodeOf(err) == driver.Busy:
			problems = append(problems, fmt.Sprintf("kept %q, which belay did not make: it may hold a mount; see belay mounts %[1]q", path))
		case err != nil:
			problems = append(problems, fmt.Sprintf("kept %q, which belay did not make: %v", path, err))
		case q.used != "":
			problems = append(problems, fmt.Sprintf("moved %q, which belay did not make, to %q", path, q.used))
		}
	}
	return problems, err
}

func (h *Host) sweep(ctx context.Context, path string, q *quarantine) error {
	if err := h.checkUnmountedEverywhere(ctx, path, mounts.ScanNamespaces); err != nil {
		return err
	}
	content, err := inspect(path)
	switch {
	case err != nil:
		return err
	case content == placeholder:
		// Outside a point, even an empty file may be somebody's, so it is kept.
		return q.take(path)
	default:
		return q.dispose(path)
	}
}
