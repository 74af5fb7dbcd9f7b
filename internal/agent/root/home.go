package root

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
)

// homeName is the file that holds the path under which the root was last changed.
const homeName = "root.path"

func readHome(path string) string {
	data, _ := os.ReadFile(filepath.Join(path, homeName))
	return strings.TrimSuffix(string(data), "\n")
}

// home returns the path to work under, for a root that was reached at path. A bind mount
// of a root may not show its mounts, and drivers know their volumes by path. So the path
// used last time is kept while it has mount points and is still the same directory.
func home(path string) string {
	earlier := readHome(path)
	if earlier == "" || earlier == path || !hasEntries(path, layout.Staging) && !hasEntries(path, layout.Workloads) {
		return path
	}
	// After a move, a symlink may stand where the root was.
	if resolved, _ := filepath.EvalSymlinks(earlier); resolved != earlier {
		return path
	}
	here, _ := os.Stat(path)
	there, _ := os.Stat(earlier)
	if !os.SameFile(here, there) {
		return path
	}
	return earlier
}

func hasEntries(path, name string) bool {
	entries, _ := os.ReadDir(filepath.Join(path, name))
	return len(entries) > 0
}

// saveHome writes nothing if the path is unchanged, so that belay starts on a full disk.
func (r *Root) saveHome() error {
	if readHome(r.Path) == r.Path {
		return nil
	}
	return durable.WriteFile(filepath.Join(r.Path, homeName), []byte(r.Path+"\n"))
}
