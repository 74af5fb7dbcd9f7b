package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

// Open has the root remember a pool that a class names, unless Vet refuses it.
func (p Pool) Open() error {
	return p.unlessKnown("open", patience, func() error {
		if err := p.vet(); err != nil {
			return err
		}
		return p.top().use()
	})
}

// vetPatience leaves a sleeping disk time to spin up, since a refusal by Vet is not retried.
const vetPatience = 15 * time.Second

// Vet says why a path cannot become a pool of this root. It changes nothing, answers in a
// bounded time, and passes a pool that the root knows, even while its disk is missing.
func (p Pool) Vet() error { return p.unlessKnown("vet", vetPatience, p.vet) }

func (p Pool) unlessKnown(name string, limit time.Duration, work func() error) error {
	if p.ID == "" {
		return nil
	}
	if m, err := p.top().memo(); m != nil || err != nil {
		return err
	}
	return p.bounded(name, limit, work)
}

func (p Pool) vet() error {
	if err := p.checkPlace(); err != nil {
		return err
	}
	return p.top().checkUnowned()
}

func (p Pool) checkPlace() error {
	if err := p.top().checkConfigured(true); err != nil {
		return err
	}
	// belay does not make the directory: on a disk that is not mounted, it would be made beneath.
	switch info, err := os.Stat(p.Path); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the pool %s does not exist on this node; mount its disk, or make it with `mkdir -p %s`", p.Path, hostconf.Quote(p.Path))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("the pool %s is not a directory; give the directory at which its disk is mounted, or one beneath that", p.Path)
	}
	if err := p.checkOutsideRoots(); err != nil {
		return err
	}
	if err := p.checkApartFromPools(); err != nil {
		return err
	}
	return p.checkNamesFree()
}

// routesTo returns the path without its symlinks, and then the same directory as other mounts show it.
func routesTo(path string) []string {
	routes := []string{hostconf.Resolve(path)}
	table, _ := mounts.Read() // without it, the first route remains
	holder, _ := table.Holding(routes[0])
	if place, ok := holder.Place(routes[0]); ok {
		routes = append(routes, table.Paths(place)...)
	}
	return routes
}

// isRoot also recognises a root that has lost its files.
func isRoot(dir string) bool {
	names := namesIn(dir)
	return slices.Contains(names, layout.Staging) && slices.Contains(names, layout.Workloads) && slices.Contains(names, layout.Volumes)
}

// checkOutsideRoots also refuses a volume that is mounted elsewhere, since a root shows it too.
func (p Pool) checkOutsideRoots() error {
	for i, route := range routesTo(p.Path) {
		for below, dir := "", route; dir != "/"; below, dir = filepath.Base(dir), filepath.Dir(dir) {
			// Another route may lead through a mount that hangs, so it is entered only where its names suggest a root.
			likely := i == 0 || slices.Contains([]string{layout.Volumes, layout.Staging, layout.Workloads}, below)
			if likely && isRoot(dir) {
				return fmt.Errorf("the pool %s is inside the belay root %s, or inside one of its volumes; "+
					"choose a directory outside, or leave out the path to use the root's own pool", p.Path, dir)
			}
		}
	}
	return nil
}

func (p Pool) checkApartFromPools() error {
	const advice = "give each pool a directory of its own, and classes that share a pool the same path"
	resolved := hostconf.Resolve(p.Path)
	for dir := filepath.Dir(resolved); dir != "/"; dir = filepath.Dir(dir) {
		if len(marksIn(dir)) > 0 {
			return fmt.Errorf("the pool %s is inside the pool %s; %s", p.Path, dir, advice)
		}
	}
	others, err := All(p.Root)
	marks := marksIn(p.Path)
	for _, other := range others {
		if other.ID == p.ID {
			continue
		}
		if other.ID != "" && (fspath.Contains(other.Path, p.Path) || fspath.Contains(p.Path, other.Path) || fspath.Contains(resolved, other.Path)) {
			return fmt.Errorf("the pool %s and the pool %s lie one inside the other; %s", p.Path, other.Path, advice)
		}
		for _, part := range other.parts() {
			if m, _ := part.memo(); m != nil && slices.Contains(marks, m.Mark) {
				return fmt.Errorf("the pool %s is the one that this root knows as %s, or a copy of it; use that path, and link it here if the disk has moved",
					p.Path, part.path())
			}
		}
	}
	return err
}

// checkNamesFree refuses a directory in which somebody's files have the names that belay
// would fill and empty.
func (p Pool) checkNamesFree() error {
	isVolume := func(name string) bool { return model.Provisioned(strings.TrimSuffix(name, ".img")) }
	if len(marksIn(p.Path)) > 0 || slices.ContainsFunc(append(namesIn(p.Dir(builtin.Dir)), namesIn(p.Dir(builtin.Disk))...), isVolume) {
		return nil
	}
	for _, name := range namesIn(p.Path) {
		if Owns(name) && name != Marks {
			return fmt.Errorf("the pool %s needs the name %s, which is taken; make a directory for the pool, such as %s", p.Path, p.Dir(name), p.Dir("belay"))
		}
	}
	return nil
}
