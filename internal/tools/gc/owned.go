package gc

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
)

var (
	// dataDirs are the directories of a root that lead to data which belay looks after.
	dataDirs = []string{layout.Volumes, layout.Staging, layout.Quarantine}
	// bindDirs can also show directories of the host, which do not belong to belay for that.
	bindDirs    = []string{layout.Workloads, layout.Docker}
	recordFiles = []string{layout.Identity, layout.Store, layout.Journal}
)

// route is one absolute path to a directory.
type route struct {
	path string
	// direct is set for the path that the user took, and not for another mount of it.
	direct bool
}

// routesTo returns the paths that lead to an open directory: the one that the
// kernel gives, the one that was typed, and those through other mounts.
func routesTo(dir int, typed string) (routes []route) {
	if !path.IsAbs(typed) {
		cwd, _ := unix.Getwd() // Without it, the other routes remain.
		typed = cwd + "/" + typed
	}
	resolved, err := os.Readlink(treewalk.ProcPath(dir))
	if err != nil {
		return []route{{path.Clean(typed), true}}
	}
	routes = []route{{resolved, true}, {path.Clean(typed), true}}
	table, _ := mounts.Read() // In a chroot, the table may lack the directory's mount.
	holder, _ := table.Holding(resolved)
	if place, ok := holder.Place(resolved); ok {
		for _, alias := range table.Paths(place) {
			routes = append(routes, route{alias, false})
		}
	}
	return routes
}

// splitAt finds a name on a path that is wanted, and whose parent passes a test.
// It returns that parent and the names from there on.
func splitAt(file string, wanted []string, test func(dir int) bool) (parent string, rest []string) {
	names := strings.Split(file, "/")
	for i, name := range names {
		parent := strings.Join(names[:i], "/")
		if slices.Contains(wanted, name) && passes(parent+"/", test) {
			return parent, names[i:]
		}
	}
	return "", nil
}

func passes(dir string, test func(dir int) bool) bool {
	fd, err := treewalk.OpenBase(dir)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return test(fd)
}

// inRoot returns the root whose own files the route leads into, if any, and the
// names beneath that root.
func (r route) inRoot() (root string, rest []string) {
	owned := slices.Concat(dataDirs, recordFiles)
	if r.direct {
		owned = append(owned, bindDirs...)
	}
	return splitAt(r.path, owned, isRoot)
}

// inPool reports whether the route leads through a pool. Only the user's own route
// is read, since another may lead through a mount that hangs.
func (r route) inPool() bool {
	for dir := r.path; r.direct && path.IsAbs(dir) && dir != "/"; dir = path.Dir(dir) {
		if passes(dir, func(fd int) bool { return isPool(fd, path.Base(dir)) }) {
			return true
		}
	}
	return false
}

// isPartOfPool reports whether the route ends at a whole volume in a pool, or at one of
// the pool's own directories or records. A pool's disk may hold other files too.
func (r route) isPartOfPool() bool {
	parent := path.Dir(r.path)
	isOwnDir := func(dir string) bool { return pool.Owns(path.Base(dir)) && passes(path.Dir(dir), isMarked) }
	holdsVolumes := func(fd int) bool { return isPool(fd, path.Base(parent)) && hasVolumes(fd) }
	return r.direct && (isOwnDir(r.path) || isOwnDir(parent) || passes(parent, holdsVolumes))
}

func isKubeletRoot(dir int) bool {
	return unix.Faccessat(dir, "pods", unix.F_OK, 0) == nil && unix.Faccessat(dir, "plugins_registry", unix.F_OK, 0) == nil
}

// checkDir refuses a directory whose children cannot be sandboxes.
func checkDir(fd int, shown string) error {
	resolved, err := os.Readlink(treewalk.ProcPath(fd))
	if err != nil {
		return fmt.Errorf("cannot tell what uses %s without /proc: %w", shown, err)
	}
	if resolved == "/" {
		return fmt.Errorf("%s is the root directory; give the directory that holds the sandboxes", shown)
	}
	const advice = `which gc never collects; use "belay delete" and "belay volume destroy" there`
	if isRoot(fd) {
		return fmt.Errorf("%s is a belay root, %s", shown, advice)
	}
	for _, r := range routesTo(fd, shown) {
		if root, rest := r.inRoot(); rest != nil {
			return fmt.Errorf("%s is in the %s directory of the belay root %s, %s", shown, rest[0], root, advice)
		}
		if r.inPool() || slices.Contains(strings.Split(r.path, "/"), trash.Name) {
			return fmt.Errorf("%s is among the data of belay volumes, %s", shown, advice)
		}
	}
	if _, rest := splitAt(resolved, []string{"pods", "plugins"}, isKubeletRoot); rest != nil || isKubeletRoot(fd) {
		return fmt.Errorf(`%s belongs to a kubelet, where age does not tell an orphan from an idle pod; use "belay doctor --fix" there`, shown)
	}
	return nil
}

// volumeDepth is how many names lead from a root to the top of a volume, as in
// volumes/dir/NAME and workloads/ID/mount.
const volumeDepth = 3

// partOfRoot keeps an entry that is a whole volume, a directory of volumes or one
// of a root's records. The files inside a volume and in quarantine are the user's
// to delete by name.
func partOfRoot(at int, prefix, name string) *Kept {
	for _, r := range routesTo(at, prefix) {
		r.path = path.Join(r.path, name)
		// What was left of an entry would still be offered as the whole volume.
		if slices.Contains(strings.Split(r.path, "/"), trash.Name) {
			return new(keep(prefix+name, BelayRoot, mounts.Process{}, "it is belay's trash, or in it; delete a volume there with: belay volume destroy --now NAME"))
		}
		root, rest := r.inRoot()
		if rest == nil && r.isPartOfPool() {
			return new(errPool.keep(prefix + name))
		}
		if rest == nil || rest[0] == layout.Quarantine || len(rest) > volumeDepth {
			continue
		}
		// Other programs also have a root.json or a store.db.
		if slices.Contains(recordFiles, rest[0]) && !passes(root+"/", func(dir int) bool { return inspect(dir, "") != nil }) {
			continue
		}
		belay := "belay --root " + hostconf.Quote(root)
		advice := "release its mounts with: " + belay + " node drain"
		switch {
		case rest[0] == layout.Volumes:
			advice = "delete a volume with: " + belay + " volume destroy NAME"
		case slices.Contains(recordFiles, rest[0]):
			advice = "to delete the root with all its data, name it: belay rm --unmount " + hostconf.Quote(root)
		}
		return new(keep(prefix+name, BelayRoot, mounts.Process{}, "it is part of the belay root "+root+"; "+advice))
	}
	return nil
}
