package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// coverSource names the empty filesystems that stand in for belay's mount
// points inside the namespace.
const coverSource = "belay-run"

// Inside reports whether this process is in a namespace that Run made for the
// root, and so cannot see the root's mounts.
func Inside(root string) bool {
	m, isRoot, err := mounts.At(filepath.Join(root, layout.Workloads))
	return err == nil && isRoot && m.Source == coverSource
}

// Made reports whether a mount table is that of a namespace that Run made.
func Made(table mounts.Table) bool {
	return slices.ContainsFunc(table, func(m mounts.Mount) bool { return m.Source == coverSource })
}

// namespace is the child's mount namespace.
type namespace struct {
	hidden []mounts.Place
	// asked holds the paths that have a volume, parents first, and volumes the
	// same with their links resolved.
	asked, volumes []string
}

func (n *namespace) isolate(root string) error {
	// Until this, an unmount here would happen on the host too.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("make the namespace a slave of the host's: %w\nin a chroot, first bind its directory onto itself", err)
	}
	for _, name := range []string{layout.Staging, layout.Workloads, layout.Docker} {
		p, err := locate(filepath.Join(root, name))
		if name == layout.Docker && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		n.hidden = append(n.hidden, p)
	}
	// The working directory may be in one of the mounts that are to go.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return n.hide()
}

func locate(path string) (mounts.Place, error) {
	dir, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return mounts.Place{}, err
	}
	defer dir.Close()
	holder, _, err := mounts.Of(int(dir.Fd()))
	if err != nil {
		return mounts.Place{}, err
	}
	resolved, err := mount.RealPath(dir)
	place, _ := holder.Place(resolved)
	return place, err
}

// hide unmounts belay's mounts wherever the root can be seen. Each unmount can propagate
// to others, so the table is read anew each time.
func (n *namespace) hide() error {
	for {
		table, err := mounts.Read()
		if err != nil {
			return err
		}
		holder, dir := n.exposed(table)
		if dir == "" {
			return nil
		}
		if err := coverDir(holder, dir); err != nil {
			return fmt.Errorf("drop belay's other mounts from %s: %w", dir, err)
		}
	}
}

// exposed returns the shortest path that leads to one of the hidden places, and
// the mount that it ends on. The shortest is not inside another.
func (n *namespace) exposed(table mounts.Table) (holder mounts.Mount, dir string) {
	for _, p := range n.hidden {
		for _, m := range table {
			rest, ok := fspath.Beneath(m.Root, p.Path)
			if !ok || m.Device != p.Device {
				continue
			}
			path := filepath.Join(m.Path, rest)
			if top, _ := table.Holding(path); top == m && (dir == "" || len(path) < len(dir)) {
				holder, dir = m, path
			}
		}
	}
	return holder, dir
}

// coverDir unmounts everything in dir, and covers it. The mount is the one that holds dir.
//
// A mount of the root alone is cut off from the host. A wider one, such as /, has to stay
// a slave, so later mounts do reach it. But they land under the cover, where nothing can
// open them, and go when the host unmounts them.
func coverDir(holder mounts.Mount, dir string) error {
	if holder.Path == dir || holder.Path == filepath.Dir(dir) {
		if err := unix.Mount("", holder.Path, "", unix.MS_PRIVATE, ""); err != nil {
			return err
		}
	}
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	// The outermost mounts take the rest with them, so no path leads through a
	// volume, which might hang.
	outer := slices.DeleteFunc(table.Under(dir), func(m mounts.Mount) bool { return m.Parent != holder.ID })
	slices.SortFunc(outer, func(a, b mounts.Mount) int { return len(a.Path) - len(b.Path) })
	for _, m := range outer {
		for err = nil; err == nil; {
			err = mount.UnmountTop(m.Path, mount.How{Lazy: true, TrustPath: true})
		}
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			return &fs.PathError{Op: "unmount", Path: m.Path, Err: err}
		}
	}
	return unix.Mount(coverSource, dir, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700")
}

// attach puts a detached mount at path.
func (n *namespace) attach(tree *os.File, path string) error {
	stat, err := examine(tree)
	if err != nil {
		return err
	}
	isDir := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	point, err := n.openPoint(path, isDir)
	if errors.Is(err, unix.EROFS) {
		return fmt.Errorf("%s is missing, and cannot be made on a read-only mount\nmake it there first, or choose another path", path)
	}
	if err != nil {
		return fmt.Errorf("make the mount point %s: %w", path, err)
	}
	defer point.Close()
	stat, err = examine(point)
	if err != nil {
		return err
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		return fmt.Errorf("%s is a symbolic link inside another volume\nchoose another path", path)
	case isDir && kind != unix.S_IFDIR:
		return fmt.Errorf("%s is not a directory, and the volume is one\nchoose another path", path)
	case !isDir && kind == unix.S_IFDIR:
		return fmt.Errorf("%s is a directory, and the volume is a file or device\nchoose another path", path)
	}
	resolved, err := mount.RealPath(point)
	if err != nil {
		return err
	}
	if resolved == "/" || slices.ContainsFunc(n.volumes, func(v string) bool { return fspath.Contains(resolved, v) }) {
		return fmt.Errorf("%s leads to %s, where a mount would hide / or another volume\nchoose another path", path, resolved)
	}
	// Every other mount here was made a slave or private, so a shared one is Bidirectional.
	if holder, _, _ := mounts.Of(int(point.Fd())); holder.Shared != 0 {
		return fmt.Errorf("%s overlaps the Bidirectional mount at %s, so it would spread to the host\nchoose a path outside", path, holder.Path)
	}
	if err := unix.MoveMount(int(tree.Fd()), "", int(point.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return &fs.PathError{Op: "mount on", Path: path, Err: err}
	}
	n.volumes = append(n.volumes, resolved)
	n.asked = append(n.asked, path)
	// A hostPath can show the root at another path.
	return n.hide()
}

// site is a place to make a mount point in: the whole namespace, or one volume.
type site struct {
	mkdirAll func(string, fs.FileMode) error
	openFile func(string, int, fs.FileMode) (*os.File, error)
}

// openPoint opens a mount point, and makes it if it is missing. Links in a
// volume are its users' data, and are not followed out of it.
func (n *namespace) openPoint(path string, isDir bool) (*os.File, error) {
	for _, parent := range slices.Backward(n.asked) {
		if rest, ok := fspath.Beneath(parent, path); ok {
			volume, err := os.OpenRoot(parent)
			if err != nil {
				return nil, err
			}
			defer volume.Close()
			return site{volume.MkdirAll, volume.OpenFile}.openPoint("."+rest, isDir)
		}
	}
	return site{os.MkdirAll, os.OpenFile}.openPoint(path, isDir)
}

func (t site) openPoint(path string, isDir bool) (*os.File, error) {
	point, err := t.openFile(path, unix.O_PATH, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return point, err
	}
	// The umask is the command's own, and must not lock it out of its volume.
	defer unix.Umask(unix.Umask(0o022))
	if isDir {
		if err := t.mkdirAll(path, 0o755); err != nil {
			return nil, err
		}
		return t.openFile(path, unix.O_PATH, 0)
	}
	if err := t.mkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return t.openFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
}
