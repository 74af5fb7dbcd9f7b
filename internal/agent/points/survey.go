package points

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

var pointParents = []string{layout.Staging, layout.Workloads}

// Points lists the points that exist in a root.
func Points(root string) ([]layout.Point, error) {
	points, _, err := list(root)
	return points, err
}

// list also returns the paths of the entries that are not named as points.
func list(root string) (points []layout.Point, strays []string, err error) {
	for _, parent := range pointParents {
		entries, err := names(filepath.Join(root, parent))
		if err != nil {
			return nil, nil, err
		}
		for _, name := range entries {
			if point, ok := layout.ParsePoint(parent + "/" + name); ok {
				points = append(points, point)
			} else {
				strays = append(strays, filepath.Join(root, parent, name))
			}
		}
	}
	return points, strays, nil
}

// ReadMarker returns what Prepare left beside a mount point.
func ReadMarker(root string, p layout.Point) ([]byte, error) { return os.ReadFile(p.Marker(root)) }

// Survey returns the points of a root, and what is mounted at them. It waits on
// no volume.
func Survey(root string) ([]node.Found, error) {
	root = realPath(root)
	points, err := Points(root)
	if err != nil {
		return nil, err
	}
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	holder, _ := table.Holding(root)
	shown := make(map[layout.Point]mounts.Mount, len(points))
	for _, m := range table.Under(root) {
		point, ok := layout.ParsePoint(strings.TrimPrefix(m.Path, root+"/"))
		if !ok || !fspath.Contains(point.Mount(root), m.Path) {
			continue
		}
		// The top of a stack comes first, and is kept.
		if earlier, ok := shown[point]; !ok || len(m.Path) < len(earlier.Path) {
			shown[point] = m
		}
	}
	found := make([]node.Found, len(points))
	// A volume's points show the same thing, and describing it can take a visit to sysfs.
	volumes := make(map[mounts.Place]node.Filesystem, len(shown))
	for i, point := range points {
		found[i].Point = point
		m, ok := shown[point]
		if !ok {
			continue
		}
		volume, ok := volumes[m.Origin()]
		if !ok {
			volume = volumeOf(m, holder.Device)
			volumes[m.Origin()] = volume
		}
		label, _ := m.Option("context")
		found[i] = node.Found{Point: point, Mounted: true, Filesystem: volume, ReadOnly: m.ReadOnly(), Label: label}
	}
	return found, nil
}
