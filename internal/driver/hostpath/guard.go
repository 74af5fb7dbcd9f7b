package hostpath

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// aliasLife is how long the root's other paths are cached, so that a burst of publishes
// reads the mount table once.
const aliasLife = 10 * time.Second

// rootGuard refuses a path that leads to belay's own mount points. A recursive
// bind of it would copy every volume's mount, keep them all in use, and double
// the mount table with each further bind.
type rootGuard struct {
	root string

	mu      sync.Mutex
	aliases []string
	expires time.Time
}

func (g *rootGuard) check(source *os.File) error {
	path, err := mount.RealPath(source)
	if err != nil {
		return err
	}
	aliases, err := g.currentAliases()
	if err != nil {
		return fmt.Errorf("find where belay's root is mounted: %w", err)
	}
	for _, root := range aliases {
		if err := checkOverlap(source.Name(), path, root); err != nil {
			return err
		}
	}
	return nil
}

func checkOverlap(name, path, root string) error {
	if fspath.Contains(path, root) || fspath.Contains(filepath.Join(root, layout.Workloads), path) || fspath.Contains(filepath.Join(root, layout.Staging), path) {
		return base.Errorf(driver.Rejected, "%s overlaps belay's root %s, and would keep other volumes in use: name a narrower path", name, root)
	}
	return nil
}

// currentAliases returns every path at which the root can be seen.
func (g *rootGuard) currentAliases() ([]string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().Before(g.expires) {
		return g.aliases, nil
	}
	root, err := filepath.EvalSymlinks(g.root)
	if err != nil {
		return nil, err
	}
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	aliases := []string{root}
	if home, ok := table.Holding(root); ok {
		place, _ := home.Place(root)
		aliases = append(aliases, table.Paths(place)...)
	}
	g.aliases, g.expires = aliases, time.Now().Add(aliasLife)
	return aliases, nil
}
