package gc

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
)

// covered returns the parts of the tree that the plan's mounts hide, as
// fspath.Beneath gives them. A directory comes before those inside it.
func (p *unmountPlan) covered() (parts []string) {
	for _, step := range p.steps {
		m := step.Mount
		point, _ := p.byID[m.Parent].Mount.Place(m.Path)
		// A directory that is bound onto itself hides nothing.
		if p.tree.Place.Contains(point) && point != m.Origin() {
			within, _ := fspath.Beneath(p.tree.Place.Path, point.Path)
			parts = append(parts, within)
		}
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// stillMounted returns the paths of the steps that are not among those unmounted.
func (p *unmountPlan) stillMounted(unmounted []string) (paths []string) {
	gone := map[string]int{}
	for _, path := range unmounted {
		gone[path]++
	}
	for _, step := range p.steps {
		path := p.show(step.Mount)
		gone[path]--
		if gone[path] < 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

// hiddenFiles returns the mount points that have files beneath them. Whatever wrote
// those meant them for the volume, so they may be the only copy. The tree's parent
// is open as at, with the mounts out of the way, except for those in staying.
func (p *unmountPlan) hiddenFiles(at int, staying []string, advice string) (kept []Kept) {
	for _, within := range p.covered() {
		point := p.shown + within
		above := func(dir string) bool { return fspath.Contains(dir, point) }
		if slices.ContainsFunc(staying, above) || slices.ContainsFunc(kept, func(k Kept) bool { return above(k.Path) }) {
			continue
		}
		if found := findFiles(at, path.Base(p.tree.Path)+within, point); found.count > 0 {
			kept = append(kept, keep(point, HiddenFiles, mounts.Process{}, fmt.Sprintf("%s beneath the mount point; %s", found, advice)))
		}
	}
	return kept
}

// fileFinder is the visitor that counts what is hidden.
type fileFinder struct {
	mu    sync.Mutex
	count int
	// first is the path that sorts first, so that every run names the same one.
	first string
}

func (f *fileFinder) String() string {
	if f.count == 1 {
		return "the file " + f.first + " lies"
	}
	return fmt.Sprintf("%d files, such as %s, lie", f.count, f.first)
}

func findFiles(at int, relative, shown string) *fileFinder {
	found := &fileFinder{}
	dir, name := path.Split(relative)
	base := &surveyDir{Name: strings.TrimSuffix(shown, name)}
	parent, err := treewalk.OpenDir(at, dir+".")
	if err != nil {
		found.Fail(base, name, err)
		return found
	}
	defer unix.Close(parent)
	// This walk is never interrupted: once a mount has gone, no later run can tell what it hid.
	treewalk.Walk(context.Background(), parent, base, name, found)
	return found
}

func (f *fileFinder) Open(at int, dir *surveyDir) (int, error) { return treewalk.OpenDir(at, dir.Name) }

func (f *fileFinder) Leave(int, *surveyDir) error { return nil }

// File leaves out what holds no data: an empty file that serves as a mount point,
// sockets, pipes, and the device nodes and links in a chroot's own /dev.
func (f *fileFinder) File(at int, parent *surveyDir, name string) error {
	fd, err := treewalk.OpenPath(at, name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	kind, isPoint := stat.Mode&unix.S_IFMT, parent.Parent == nil
	if kind == unix.S_IFREG && (stat.Size > 0 || !isPoint) || kind == unix.S_IFLNK && parent.Name != "dev" {
		f.add(parent.Path(name))
	}
	return nil
}

// Fail counts what cannot be read as a file.
func (f *fileFinder) Fail(parent *surveyDir, name string, err error) {
	if !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.ENOENT) {
		f.add(parent.Path(name))
	}
}

func (f *fileFinder) add(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	if f.count == 1 || path < f.first {
		f.first = path
	}
}

// inMemory returns the filesystems in memory whose files the plan would discard, each with
// the steps that show it. A mount in another sandbox does not keep such a filesystem
// alive, since that sandbox may be collected at the same time.
func (p *unmountPlan) inMemory() map[mounts.Place][]mounts.Mount {
	saved := map[uint64]bool{p.tree.Base.Device: true}
	for _, m := range p.tree.Home.Mounts {
		if !p.going[m.ID] && m.Root == "/" && !fspath.Contains(path.Dir(p.tree.Path), m.Path) {
			saved[m.Device] = true
		}
	}
	found := map[mounts.Place][]mounts.Mount{}
	for _, step := range p.steps {
		if m := step.Mount; (m.Type == "tmpfs" || m.Type == "ramfs") && !saved[m.Device] {
			found[m.Origin()] = append(found[m.Origin()], m)
		}
	}
	return found
}

// hiddenInMemory is hiddenFiles for the mount points inside m, if that is a filesystem in
// memory whose files its unmount would discard.
func (p *unmountPlan) hiddenInMemory(ctx context.Context, m mounts.Mount, advice string) *Kept {
	if len(p.children[m.ID]) == 0 || p.inMemory()[m.Origin()] == nil {
		return nil
	}
	// A mount that cannot be reached is covered or hung, and so cannot be unmounted now either.
	kept, _ := bounded(ctx, m, func() (*Kept, error) {
		bare, err := openBare(m)
		if err != nil {
			return nil, err
		}
		defer unix.Close(bare)
		for _, child := range p.children[m.ID] {
			within, _ := fspath.Beneath(m.Path, child.Mount.Path)
			if point, _ := m.Place(child.Mount.Path); point == child.Mount.Origin() {
				continue
			}
			if found := findFiles(bare, "."+within, p.show(child.Mount)); found.count > 0 {
				return new(keep(p.show(child.Mount), HiddenFiles, mounts.Process{}, fmt.Sprintf("%s beneath the mount point; %s", found, advice))), nil
			}
		}
		return nil, nil
	})
	return kept
}

// openBare opens a mount without the mounts that are on it.
func openBare(m mounts.Mount) (int, error) {
	fd, err := mount.OwnProc.OpenMount(m.Path, m.ID)
	if err != nil {
		return -1, mount.ErrReplaced
	}
	defer unix.Close(fd)
	return treewalk.OpenBare(fd)
}
