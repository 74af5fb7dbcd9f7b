package gc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/driver/trash"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/mounts"
)

// rootError says why a directory of belay's must not be deleted along with the
// tree that it is in.
type rootError struct {
	why string
	// undrained is set for a root that may still have volumes set up.
	undrained bool
	// protected is a volume whose protection forbids the deletion.
	protected *model.Volume
}

func (e *rootError) Error() string { return e.why }

var errPool = &rootError{why: "it holds the data of belay volumes"}

func undrained(why string) *rootError {
	return &rootError{why: "it is a belay root, and " + why, undrained: true}
}

func (e *rootError) keep(dir string) Kept {
	advice := "to delete it with all its data, name it: belay rm --unmount " + hostconf.Quote(dir)
	if e == errPool {
		advice = "delete each with: belay volume destroy NAME; once no root uses the pool, plain rm removes it"
	}
	if e.undrained {
		advice = "drain it first: belay --root " + hostconf.Quote(dir) + " node drain"
	}
	if v := e.protected; v != nil {
		advice = "if you mean to give up its data, run this on its root first: " + model.VolumeCommand("unprotect", v.Name, v.Claim.Namespace)
	}
	return keep(dir, BelayRoot, mounts.Process{}, e.why+"; "+advice)
}

// yieldsToName reports whether a user who names the directory may delete it. Nothing in a
// pool shows whether its root still runs, so that is never so for a pool.
func (e *rootError) yieldsToName() bool { return !e.undrained && e.protected == nil && e != errPool }

// inspect returns nil unless the directory holds volumes, or records of them.
func inspect(dir int, name string) *rootError {
	if !isRoot(dir) {
		return inspectPool(dir, name)
	}
	if why := activity(dir); why != "" {
		return undrained(why)
	}
	if err := protectedIn(dir, name, true); err != nil {
		return err
	}
	if why := holdings(dir); why != "" {
		return &rootError{why: "it is a belay root, and " + why}
	}
	return nil
}

func inspectPool(dir int, name string) *rootError {
	if err := protectedIn(dir, name, false); err != nil {
		return err
	}
	if isPool(dir, name) || name == trash.Name {
		return errPool
	}
	return nil
}

// isRoot also recognises a root that has lost its files, by its directories.
func isRoot(dir int) bool {
	lacks := func(name string) bool {
		fd, err := treewalk.OpenPath(dir, name)
		if err == nil {
			unix.Close(fd)
		}
		return err != nil && !errors.Is(err, unix.EXDEV)
	}
	return !lacks(layout.Identity) ||
		!slices.ContainsFunc([]string{layout.Staging, layout.Workloads, layout.Volumes, layout.Drivers, layout.Quarantine}, lacks)
}

// isVolumeName does not match the names that Kubernetes gives, which end in a UUID.
func isVolumeName(name string) bool {
	hash, ok := strings.CutPrefix(strings.TrimSuffix(name, ".img"), "pvc-")
	return ok && layout.IsHash(hash)
}

// isPool recognises a pool, or its directory for one class, where no root is above it.
func isPool(dir int, name string) bool {
	return isMarked(dir) || (name == builtin.Dir || name == builtin.Disk) && hasVolumes(dir)
}

func isMarked(dir int) bool {
	fd, err := treewalk.OpenPath(dir, pool.Marks)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

func hasVolumes(dir int) bool {
	names, _ := listNames(dir) // The walk reports a directory that cannot be read.
	return slices.ContainsFunc(names, isVolumeName)
}

// activity says why a root may have volumes set up. It is empty if it has none but the
// emptyDirs that a drain keeps.
func activity(root int) (why string) {
	kept, others, err := readJournal(root)
	for _, name := range []string{layout.Staging, layout.Workloads} {
		if !holdsOnly(root, name, kept) {
			return "its " + name + " directory is not empty"
		}
	}
	switch {
	case err != nil:
		return fmt.Sprintf("its journal cannot be read (%v)", err)
	case others:
		return "its journal has records"
	case isLocked(root):
		return "a process may be using it"
	default:
		return ""
	}
}

func isLocked(root int) bool {
	// The lock is taken on a descriptor of its own, so that closing that ends it.
	fd, err := treewalk.OpenDir(root, ".")
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	return unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) != nil
}

// holdings says what would be lost with an idle root. It is empty if nothing would.
func holdings(root int) (why string) {
	if holdsVolumes(root) {
		return "it has the data of volumes"
	}
	if !isEmpty(root, layout.Workloads) {
		return "it has the files of an emptyDir"
	}
	if !isEmpty(root, layout.Quarantine) {
		return "it has files in quarantine"
	}
	count, err := countIn(root, layout.Store, countClaims)
	if err != nil {
		return fmt.Sprintf("its store cannot be read (%v)", err)
	}
	if count > 0 {
		return "it has claims or volumes"
	}
	return ""
}

// holdsVolumes is true unless the volumes directory is known to hold no data.
func holdsVolumes(root int) bool {
	volumes, err := treewalk.OpenDir(root, layout.Volumes)
	if err != nil {
		return !errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(volumes)
	names, err := listNames(volumes)
	return err != nil || slices.ContainsFunc(names, func(name string) bool { return !isEmpty(volumes, name) })
}

func isEmpty(at int, name string) bool {
	fd, err := treewalk.OpenDir(at, name)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// countIn calls count on one of a root's files. A missing file counts as zero.
func countIn(root int, name string, count func(path string) (int, error)) (int, error) {
	fd, err := treewalk.OpenPath(root, name)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	// A sandbox's author could point a symlink at a hung mount, or at a device.
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return 0, err
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return 0, errors.New("it is not a regular file")
	}
	return count(treewalk.ProcPath(fd))
}

func countClaims(file string) (count int, err error) {
	s, opened, err := bolt.Open(file, true)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	if opened.Damage != "" {
		return 0, errors.New("it is damaged")
	}
	for _, kind := range []api.Kind{api.KindClaim, api.KindVolume} {
		entries, _, err := s.List(context.Background(), model.Prefix(kind, ""))
		if err != nil {
			return 0, err
		}
		count += len(entries)
	}
	return count, nil
}

// rootsInTheWay returns the belay roots that would lose a mount under the plan. With named
// set, the user has asked for the tree itself to go, with any data in it.
func (p *unmountPlan) rootsInTheWay(at int, named bool) []Kept {
	for _, step := range p.steps {
		root, ok := rootOfPoint(step.Mount.Path)
		if !ok || !fspath.Contains(p.tree.Path, root) {
			continue
		}
		shown := p.show(mounts.Mount{Path: root})
		switch why := inspectPath(root); {
		case why == nil || why.undrained:
			return []Kept{undrained("it has volumes mounted").keep(shown)}
		case !named || root != p.tree.Path || !why.yieldsToName():
			return []Kept{why.keep(shown)}
		}
	}
	if len(p.steps) == 0 {
		return nil
	}
	// belay binds a root onto itself unless it is shared, which hides it from a walk.
	bare, err := treewalk.OpenBare(at)
	if err != nil {
		return nil // The walk that follows the unmounts still keeps the root's files.
	}
	defer unix.Close(bare)
	seen := map[string]bool{}
	for _, step := range p.steps {
		for dir := step.Mount.Path; fspath.Contains(p.tree.Path, dir) && !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			shown := p.show(mounts.Mount{Path: dir})
			switch err := p.inspectBare(bare, dir); {
			case err == nil:
			case named && dir == p.tree.Path && err.yieldsToName():
				return nil
			default:
				return []Kept{err.keep(shown)}
			}
		}
	}
	return nil
}

// inspectBare is inspect for a directory of the tree, seen without its mounts.
func (p *unmountPlan) inspectBare(bare int, dir string) *rootError {
	fd, err := treewalk.OpenDir(bare, path.Base(p.tree.Path)+dir[len(p.tree.Path):])
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	if err := inspect(fd, path.Base(dir)); err != nil {
		return err
	}
	isPoolMount := func(step mounts.Entry) bool { return fspath.Contains(dir+"/"+layout.Volumes, step.Mount.Path) }
	if isRoot(fd) && slices.ContainsFunc(p.steps, isPoolMount) {
		return &rootError{why: "it is a belay root, and has a filesystem mounted for its volumes"}
	}
	return nil
}
