package host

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

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/layout"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/mounts"
)

// mountsIn returns the mounts in a point, in an order for unmounting.
func (h *Host) mountsIn(point layout.Point) (mounts.Table, error) {
	dir := point.Dir(h.root)
	if _, _, err := mounts.At(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	table, err := mounts.Read()
	return table.Under(dir), err
}

// Loosen implements node.Host.
func (h *Host) Loosen(ctx context.Context, point layout.Point) ([]node.Filesystem, error) {
	return await(ctx, h, call{"loosen", point}, func() ([]node.Filesystem, error) {
		table, err := h.mountsIn(point)
		if err != nil {
			return nil, err
		}
		prefix := filepath.Join(point.Dir(h.root), layout.SubPathPrefix)
		binds := slices.DeleteFunc(slices.Clone(table), func(m mounts.Mount) bool { return !strings.HasPrefix(m.Path, prefix) })
		if err := unmountAll(ctx, binds); err != nil {
			return nil, err
		}
		return h.filesystemsAt(point.Mount(h.root), table)
	})
}

func (h *Host) filesystemsAt(path string, table mounts.Table) ([]node.Filesystem, error) {
	table = table.Under(path)
	direct := directMounts(table)
	var found []node.Filesystem
	for _, m := range slices.Backward(table) {
		filesystem := filesystemOf(m)
		if slices.Contains(direct, m) {
			home, err := h.locate()
			if err != nil {
				return nil, err
			}
			filesystem = volumeOf(m, home.staging.device)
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

// Unblock implements node.Host. It learns that a mount is dead from a probe, so
// a hung one costs it a probe's time and is left alone.
func (h *Host) Unblock(ctx context.Context, point layout.Point) (string, error) {
	return await(ctx, h, call{"unblock", point}, func() (string, error) {
		path := point.Mount(h.root)
		for {
			table, err := h.mountsIn(point)
			if err != nil {
				return "", err
			}
			if table = table.Under(path); len(table) == 0 {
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
		if err := h.checkUnmountedEverywhere(ctx, path); err != nil {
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
		if err := unmountAll(ctx, mounts.Table{p.mount}); err != nil {
			return false, err
		}
		now, _, _ := mounts.At(m.Path)
		unmounted = unmounted || now.ID != p.mount.ID
	}
	return unmounted, nil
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
	markers := []string{newMarkerName, layout.MarkerName}
	entries = slices.DeleteFunc(entries, func(name string) bool { return slices.Contains(markers, name) })
	for _, name := range entries {
		// This spares the scan when the wait is for a mount right here.
		if _, err := kindOf(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if len(entries) > 0 {
		if err := h.checkUnmountedEverywhere(ctx, dir); err != nil {
			return err
		}
	}
	for _, name := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := q.dispose(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	for _, name := range append(markers, "") {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// checkUnmountedEverywhere is Busy while anything at or beneath a path of the
// root is a mount point in any namespace. The kernel refuses to remove one only
// in the caller's own, and detaches the others under their users.
func (h *Host) checkUnmountedEverywhere(ctx context.Context, path string) error {
	home, err := h.locate()
	if err != nil {
		return err
	}
	namespaces, err := scan(ctx)
	if err != nil {
		return err
	}
	relative := strings.TrimPrefix(path, h.root)
	ours := home.placeOf(relative)
	for i := range namespaces {
		ns := &namespaces[i]
		byID := indexByID(ns.Mounts)
		for _, m := range ns.Mounts {
			parent, known := byID[m.Parent]
			if known && parent.Device == ours.device && placeOn(*parent, m.Path).within(ours) ||
				!known && strings.Contains(m.Path+"/", relative+"/") {
				return busy(fmt.Sprintf("%s still has a filesystem (%s) %s", path, m.Type, mountedIn(ns, m)))
			}
		}
	}
	return nil
}

// indexByID lacks the parent of a mount at the edge of a chroot.
func indexByID(table mounts.Table) map[int]*mounts.Mount {
	index := make(map[int]*mounts.Mount, len(table))
	for i := range table {
		index[table[i].ID] = &table[i]
	}
	return index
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
	if err := h.checkUnmountedEverywhere(ctx, path); err != nil {
		return err
	}
	content, err := inspect(path)
	switch {
	case err != nil:
		return err
	case content == placeholder:
		// Outside a point, nothing is known to be a placeholder.
		return q.take(path)
	default:
		return q.dispose(path)
	}
}
