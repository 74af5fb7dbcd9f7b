package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/fault"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/oserr"
	"github.com/belay-storage/belay/mounts"
)

const (
	coverSource = "belay-docker"
	dataName    = "data"
)

// point is where containers are given a volume: ROOT/docker/NAME/data.
//
// Podman starts a container on a path that it remembers, so the path must never
// be a directory of the disk beneath, whenever belay is killed. It exists only
// in the cover, a read-only tmpfs on NAME, and the workload's mount is bound onto
// it. While there is no cover NAME is a file, so that not even mkdir -p succeeds.
type point struct {
	root, cover string
	// target identifies the workload's mount.
	target string
}

func (p *plugin) point(name string) point {
	w := p.workload(name)
	return point{p.Root, filepath.Join(p.Root, layout.Docker, name), layout.TargetID(w.Namespace, w.Name, volumeName)}
}

func (p point) path() string { return filepath.Join(p.cover, dataName) }

// openPoints names the volumes that have a cover, or had one before a reboot.
func openPoints(root string) map[string]bool {
	names := map[string]bool{}
	entries, _ := os.ReadDir(filepath.Join(root, layout.Docker))
	for _, entry := range entries {
		if entry.IsDir() {
			names[entry.Name()] = true
		}
	}
	return names
}

// shownAt returns the path if the volume is there. It asks the volume nothing.
func (p point) shownAt() string {
	if _, mounted, _ := mounts.At(p.path()); mounted {
		return p.path()
	}
	return ""
}

// show binds the workload's mount at the path. A bind of an earlier mount, which
// has since died, stays beneath for as long as containers have it.
func (p point) show(target string) error {
	source, err := mount.Open(target, unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer source.Close()
	_, mounted, err := mounts.Of(int(source.Fd()))
	if err != nil {
		return err
	}
	if !mounted {
		return fmt.Errorf("its mount at %s has just gone; try again", target)
	}
	if table, err := mounts.Read(); err != nil || p.shows(table, target) {
		return err
	}
	if err := p.putCover(); err != nil {
		return fmt.Errorf("make %s: %w", p.path(), err)
	}
	tree, err := mount.CloneAll(source, mount.Options{})
	if err != nil {
		return err
	}
	defer tree.Close()
	// Attach would stat the path, on which a hung mount may be.
	return os.NewSyscallError("move_mount", unix.MoveMount(unix.AT_FDCWD, tree.Path(), unix.AT_FDCWD, p.path(), unix.MOVE_MOUNT_F_SYMLINKS))
}

// shows also compares the mounts inside the volume, which a withdrawal that
// met a user may have taken.
func (p point) shows(table mounts.Table, target string) bool {
	bound, wanted := table.Under(p.path()), table.Under(target)
	return !slices.ContainsFunc(wanted, func(m mounts.Mount) bool {
		want, _ := wanted.Holding(m.Path)
		have, _ := bound.Holding(p.path() + strings.TrimPrefix(m.Path, target))
		return have.Origin() != want.Origin()
	})
}

func (p point) putCover() error {
	switch m, err := mount.On(p.cover); {
	case err != nil:
		return err
	case m != nil && m.Source == coverSource:
		return nil
	case m != nil:
		return mount.Foreign(m)
	}
	if errors.Is(unix.Rmdir(p.cover), unix.ENOTEMPTY) {
		return fmt.Errorf("%s has files that were written while the volume was not mounted; move that directory aside", p.cover)
	}
	cover, err := mount.New("tmpfs", coverSource, mount.Options{Filesystem: []string{"mode=755", "size=4k"}})
	if err != nil {
		return err
	}
	defer cover.Close()
	if err := os.Mkdir(filepath.Join(cover.Path(), dataName), 0o555); err != nil {
		return err
	}
	// The whole filesystem, since a runtime clears the flag of its own bind.
	config, err := unix.Fspick(unix.AT_FDCWD, cover.Path(), unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetFlag(config, "ro"), unix.FsconfigReconfigure(config)); err != nil {
		return err
	}
	defer fault.Point("docker.covered")
	return cover.Attach(p.cover)
}

// block puts a file where there is no cover, so that nothing can make a directory there.
// If that fails, as on a full disk, the path is merely missing.
func (p point) block() { _ = mount.MakePoint(p.cover, false) }

// forget removes the file that block made.
func (p point) forget() { _ = unix.Unlink(p.cover) }

// unused fails if the kernel shows a user, or cannot be asked.
func (p point) unused(ctx context.Context) (bindFilter, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return bindFilter{}, err
	}
	w := p.bindFilter(scan.Namespaces[0].Mounts)
	return w, w.users(scan, false)
}

// containers returns those that have the volume now.
func (p point) containers(ctx context.Context) ([]container, error) {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	return p.bindFilter(scan.Namespaces[0].Mounts).containers(scan), nil
}

// withdraw unmounts the path, unless something uses the volume. It checks before the
// unmount, so as not to disturb a volume that has a user. It checks again afterwards, for
// a container that started in between.
func (p point) withdraw(ctx context.Context) error {
	w, err := p.unused(ctx)
	if err != nil {
		return err
	}
	if w.cover != 0 {
		if err := p.unbind(ctx, w); err != nil {
			if w.target != "" {
				err = errors.Join(err, p.show(w.target))
			}
			return err
		}
		if err := mount.Unmount(ctx, p.cover); err != nil {
			return err
		}
	}
	if info, err := os.Lstat(p.cover); err == nil && info.IsDir() {
		p.block()
	}
	return nil
}

func (p point) unbind(ctx context.Context, w bindFilter) error {
	fault.Point("docker.unbind.before")
	if err := mount.UnmountAll(ctx, p.path()); errors.As(err, new(oserr.Busy)) {
		return inUse(err.Error())
	} else if err != nil {
		return err
	}
	fault.Point("docker.unbind.after")
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return err
	}
	return w.users(scan, true)
}
