package gc

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// readJournal returns the targets that a root has only for kept emptyDirs, and whether
// its journal has other records.
func readJournal(root int) (kept []layout.Point, others bool, err error) {
	count, err := countIn(root, layout.Journal, journal.Count)
	// The records of a root that is in use cannot be read, and do not matter.
	if err != nil || count == 0 || isLocked(root) {
		return nil, count > 0, err
	}
	count, err = countIn(root, layout.Journal, func(file string) (int, error) {
		j, loaded, err := journal.Open(file, true)
		if err != nil {
			return 0, err
		}
		defer j.Close()
		if loaded.Damage != "" {
			return 0, errors.New("it is damaged")
		}
		left := len(loaded.Records)
		for id, stored := range loaded.Records {
			var record plan.Record
			if json.Unmarshal(stored, &record) != nil || !record.OnlyKept() {
				continue
			}
			left--
			for _, target := range record.Targets {
				kept = append(kept, layout.Point{Volume: id, Target: target.ID})
			}
		}
		return left, nil
	})
	return kept, count > 0, err
}

// holdsOnly reports whether a root's directory is known to have nothing but those points.
func holdsOnly(root int, name string, points []layout.Point) bool {
	if len(points) == 0 {
		return isEmpty(root, name)
	}
	dir, err := treewalk.OpenDir(root, name)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(dir)
	names, err := listNames(dir)
	return err == nil && !slices.ContainsFunc(names, func(entry string) bool {
		point, _ := layout.ParsePoint(name + "/" + entry)
		return !slices.Contains(points, point)
	})
}

// rootOfPoint returns the root, if a path is named like one of belay's mount points.
func rootOfPoint(at string) (string, bool) {
	root := path.Dir(path.Dir(path.Dir(at)))
	_, ok := layout.ParsePoint(strings.TrimPrefix(at, root+"/"))
	return root, ok
}

// inspectPath is inspect for a directory that may be a mount point.
func inspectPath(dir string) *rootError {
	fd, err := treewalk.OpenBase(dir + "/")
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return inspect(fd, path.Base(dir))
}

// rootsUser returns what keeps the tree whole, if that is a root: a mount of one of its
// volumes that is not to be unmounted. A drain does not wait for the users of an emptyDir.
func (p *unmountPlan) rootsUser(unmounting bool) *Kept {
	for _, use := range p.volumeUses() {
		_, atPoint := rootOfPoint(use.Mount.Path)
		if atPoint && unmounting {
			continue
		}
		if why := inspectPath(p.tree.Path); why == nil || why.undrained {
			return nil
		}
		return new(keepUsed(p.shown, use))
	}
	return nil
}

// volumeUses returns the mounts at a root's points, and those of the data of its volumes.
func (p *unmountPlan) volumeUses() []treeuse.Use {
	var uses []treeuse.Use
	for _, use := range p.uses {
		isData, _ := path.Match("/"+layout.Volumes+"/*/*", leading(use.Within, 3))
		if use.Kind == treeuse.Source && isData && !p.inTree(use.Entry) {
			uses = append(uses, use)
		}
	}
	for _, m := range p.tree.Home.Mounts.Under(p.tree.Path) {
		if root, ok := rootOfPoint(m.Path); !ok || root != p.tree.Path || m.Type != "tmpfs" {
			continue
		}
		for _, e := range p.tree.Scan.MountsOf(m.Origin()) {
			use := treeuse.Use{Kind: treeuse.Source, Within: strings.TrimPrefix(m.Path, p.tree.Path), Entry: e}
			if e.Mount.ID == m.ID {
				use.Kind = treeuse.Mounted
			}
			uses = append(uses, use)
		}
	}
	return uses
}

// leading returns at most that many components of an absolute path.
func leading(at string, count int) string {
	parts := strings.Split(at, "/")
	return strings.Join(parts[:min(len(parts), count+1)], "/")
}
