//go:build system

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMoveWaitsUntilTheOldNodeLetsGo(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	open, err := os.Open(b.canary("db"))
	b.host.Must(err)
	defer open.Close()

	b.declare(pod("db", "a"))
	for _, m := range s.machines {
		m.awaitWorkload("db", "node b holds it")
	}
	s.wantAttached("db", "b")
	a.wantMounts(nil)

	b.host.Must(open.Close())
	a.wantData("db")
	s.wantAttached("db", "a")
	b.wantMounts(nil)
	b.ok("delete", "pod", "db")
	s.wantAttached("db")
	s.awaitNothingLeft(a, b)
}

func TestAccessModesHoldAcrossNodes(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("many", "ReadWriteMany"), podOn("many", "many-a", "a"), podOn("many", "many-b", "b"),
		s.volume("node", once), podOn("node", "first", "b"), podOn("node", "second", "b"),
		s.volume("pod", "ReadWriteOncePod"), podOn("pod", "only", "b"))
	a.declare(podOn("node", "elsewhere", "a"), podOn("pod", "rival", "a"))
	b.awaitWorkload("elsewhere", "node b holds it for workload first, workload second")
	b.awaitWorkload("rival", "ReadWriteOncePod", "workload only on node b")
	s.wantAttached("many", "a", "b")
	s.wantAttached("pod", "b")

	a.ok("delete", "pod", "first")
	s.wantAttached("node", "b")
	a.ok("delete", "pod", "second")
	a.ok("delete", "pod", "only")
	a.write("elsewhere")
	a.write("rival")
}

func TestTopologyAndLimitsHoldAcrossNodes(t *testing.T) {
	s := newSite(t, etcdtest.Options{})
	a := s.node("a", testdriver.Config{Topology: map[string]string{"zone": "east"}})
	b := s.node("b", testdriver.Config{Topology: map[string]string{"zone": "west"}, Services: testdriver.NodeOnly, MaxVolumes: 1})
	a.apply(s.volume("one", once), pod("one", "b"))
	a.declare(s.volume("two", once), pod("two", "b"))
	a.awaitWorkload("two", "allows node b 1 volumes")
	s.wantAttached("two")
	a.ok("delete", "pod", "one")
	b.write("two")

	b.apply(class("Delete"), claim("east", "csi"), pod("east", "a"))
	a.write("east")
	b.refuse(pod("east", "b"), "needs a node with zone In east", "zone=west")
	a.wantData("east")
}

func TestBuiltInVolumeStaysOnItsNode(t *testing.T) {
	_, a, b := pair(t)
	a.awaitNode("a", `"controller":true`)
	b.ok("volume", "create", "db")
	a.apply(pod("db", "b"))
	b.write("db")
	data := func(m *machine) []string {
		files, err := filepath.Glob(filepath.Join(m.host.Root, layout.Volumes, api.ClassDir, "*"))
		m.host.Must(err)
		return files
	}
	if len(data(a)) != 0 || len(data(b)) != 1 {
		t.Fatalf("want the volume on b alone; a has %q and b %q", data(a), data(b))
	}

	a.refuse(pod("db", "a"), "is kept on node b and cannot leave it")
	a.wantMounts(nil)
	b.wantData("db")

	a.ok("delete", "pod", "db")
	a.run("volume", "forget", "db").Want(1, "neither fenced nor forgotten")
	a.ok("volume", "destroy", "db", "--now")
	if left := data(b); len(left) > 0 {
		t.Fatalf("destroyed, but b still has %q", left)
	}
}

func TestCommandsWorkOnAClusterRootWithoutServe(t *testing.T) {
	s, a, b := pair(t)
	b.server.Stop()
	b.apply(s.volume("db", once), pod("db", ""))
	s.wantAttached("db", "b")
	path := strings.TrimSpace(b.ok("path", "db", "data").Stdout)
	b.host.Must(os.WriteFile(b.proc(filepath.Join("root", path, "canary")), []byte("db"), 0o644))
	b.ok("get", "nodes").Want(0, "a ", "b ")
	b.apply(pod("db", "a"))
	a.wantData("db")
	b.wantMounts(nil)

	// With no serve anywhere, the command is the controller.
	a.server.Stop()
	a.ok("delete", "pod", "db")
	s.wantAttached("db")
	a.wantMounts(nil)
}

func TestSingleHostBringsItsVolumesIntoAnEmptyEtcd(t *testing.T) {
	s := newSite(t, etcdtest.Options{})
	a := s.machine("a")
	a.plug(testdriver.Config{})
	a.serve()
	a.apply(class("Delete"), claim("db", "csi"), pod("db", ""), claim("local", "dir"), pod("local", ""))
	a.write("db")
	a.write("local")
	mounts := a.mounts()
	a.server.Stop()

	a.join()
	a.wantData("db")
	a.wantData("local")
	a.wantMounts(mounts)
	b := s.node("b", testdriver.Config{Services: testdriver.NodeOnly})
	b.apply(pod("db", "b"))
	b.wantData("db")

	// A second host's objects would be merged blindly.
	c := s.machine("c")
	c.serve()
	c.apply(claim("own", "dir"), pod("own", ""))
	c.write("own")
	c.server.Stop()
	c.run(append([]string{"serve"}, s.etcdFlags()...)...).Want(1, "only the first node can bring them along")
	c.serve()
	c.wantData("own")
	if own := harness.Get[api.Workload](c.host, "workloads"); len(own) != 1 {
		t.Fatalf("the refused host has the workloads %+v", own)
	}
}

// refuse wants a manifest to be refused with those words.
func (m *machine) refuse(manifest string, words ...string) {
	m.site.t.Helper()
	m.start(manifest, "apply", "-f", "-", "--wait=false").Wait().Want(1, words...)
}

func TestMoveToANodeThatCannotWorkLeavesTheWorkloadWhereItIs(t *testing.T) {
	s, a, b := pair(t)
	s.machine("c").join()
	a.apply(s.volume("db", once), pod("db", "a"))
	a.write("db")
	a.refuse(pod("db", "c"), "is not connected on node c")
	a.ok("node", "drain", "b")
	a.refuse(pod("db", "b"), "node b is drained")
	b.server.Stop()
	a.ok("node", "fence", "b")
	a.refuse(pod("db", "b"), "node b is fenced")
	a.wantData("db")
}
