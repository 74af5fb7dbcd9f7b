//go:build system

package upgrade

import (
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/internal/core/layout"
)

func TestEachVersionCallsTheDriversOfTheOther(t *testing.T) {
	s := newCluster(t)
	old := s.oldNode("old")
	old.server.Await("now the controller")
	current := s.oldNode("new")
	current.upgrade()
	old.makeAndDestroyOn(current, "first")

	old.server.Stop()
	current.server.Await("now the controller")
	old.serve()
	current.makeAndDestroyOn(old, "second")
}

// makeAndDestroyOn has the controller n create and delete a dir volume on another node.
func (n *node) makeAndDestroyOn(other *node, name string) {
	t := n.site.t
	t.Helper()
	wantCopies := func(count int) {
		t.Helper()
		if found, _ := filepath.Glob(filepath.Join(other.Root, layout.Volumes, "dir", "*", name)); len(found) != count {
			t.Fatalf("node %s has %q, want %d of them", other.name, found, count)
		}
	}
	if leader := n.site.value("/belay/leader"); leader != n.name {
		t.Fatalf("node %s leads", leader)
	}
	n.apply(app(name, other.name, "dir"))
	other.Write(other.file(name, name), "rows")
	wantCopies(1)
	n.ok("delete", "pod", name)
	n.ok("volume", "destroy", name)
	wantCopies(0)
}
