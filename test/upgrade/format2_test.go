//go:build system

package upgrade

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/internal/core/layout"
)

// fillFormat2 adds what format 2 has: a volume that has grown, is protected and has
// been renamed, and one in the trash.
func (n *node) fillFormat2() {
	n.fill()
	for name, class := range map[string]string{"before-" + n.name: "disk", "trashed-" + n.name: "dir"} {
		n.apply(app(name, n.name, class))
		n.Write(n.file(name, "password"), class)
		n.ok("delete", "pod", name)
	}
	n.ok("volume", "destroy", "trashed-"+n.name)
	n.ok("volume", "resize", "before-"+n.name, "24Mi")
	n.ok("volume", "rename", "before-"+n.name, "grown-"+n.name)
	n.ok("volume", "protect", "grown-"+n.name)
}

func (n *node) wantFormat2() {
	n.site.t.Helper()
	read := func(claim string) []string {
		return []string{"run", "-v", claim + ":" + n.Dir + "/mnt:ro", "--", "cat", n.Dir + "/mnt/password"}
	}
	n.wantLiveVolumes()
	n.wantRetainedVolumes()
	n.ok("get", "claim", "grown-"+n.name).Want(0, "24Mi")
	n.run("volume", "destroy", "grown-"+n.name).Want(1, "is protected")
	n.ok(read("grown-"+n.name)...).Want(0, "disk")
	n.ok("volume", "undelete", "trashed-"+n.name)
	n.ok(read("trashed-"+n.name)...).Want(0, "dir")
}

func TestWhatFormat2StoredOpensWhole(t *testing.T) {
	for name, nodeNames := range map[string][]string{"host": {"a"}, "cluster": {"a", "b"}} {
		file := filepath.Join("testdata", "format2-"+name+".tar.gz")
		if _, err := os.Stat(file); err != nil && *writeArchives {
			t.Run("write "+name, func(t *testing.T) {
				s := atStoredHome(t)
				if len(nodeNames) > 1 {
					s.startEtcd()
				}
				var nodes []*node
				for _, name := range nodeNames {
					n := s.newNode(name, "--trash-time=876000h") // the archive's trash must outlast every release
					n.fillFormat2()
					nodes = append(nodes, n)
				}
				s.archive(file, nodes)
			})
		}
		t.Run(name, func(t *testing.T) {
			s := atStoredHome(t)
			s.tool("tar", "--extract", "--file", file, "--directory", storedHome)
			s.restoreEtcd()
			roots, _ := filepath.Glob(filepath.Join(storedHome, "*", layout.Identity))
			if len(roots) != len(nodeNames) {
				t.Fatalf("the archive has the roots %q", roots)
			}
			var nodes []*node
			for _, name := range nodeNames {
				n := s.node(name)
				n.run("node", "moved") // it is refused on the machine that made the archive
				n.serve()
				nodes = append(nodes, n)
			}
			for _, n := range nodes {
				n.wantFormat2()
			}
		})
	}
}
