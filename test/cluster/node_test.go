//go:build system

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/testdriver"
)

const outOfService = "NODE_OUT_OF_SERVICE"

func (s *site) wantDetachReason(handle, node string, fenced bool) {
	s.t.Helper()
	calls := s.storage.Calls(testdriver.Detach)
	i := slices.IndexFunc(calls, func(call testdriver.Call) bool { return call.Volume == handle && call.Node == node })
	if i < 0 || (calls[i].Reason == outOfService) != fenced {
		s.t.Fatalf("want a detach of %s from %s, with fenced %v: %+v", handle, node, fenced, calls)
	}
}

func TestSilentNodeKeepsItsVolumesUntilItIsFenced(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"), s.volume("stays", once), pod("stays", "b"))
	b.write("db")
	b.write("stays")
	b.cutOff()
	a.declare(pod("db", "a"))
	a.awaitWorkload("db", "node b holds it", "belay node fence b")
	s.wantAttached("db", "b")
	a.run("node", "forget", "b").Want(1, "neither drained nor fenced")
	a.run("node", "fence", "a").Want(1, "from another node")

	b.server.Kill()
	a.ok("SUDO_USER=ada", "node", "fence", "b")
	a.awaitNode("b", `"fenced"`, "by ada on node a at 20")
	a.wantData("db")
	s.wantAttached("stays")
	s.wantDetachReason("db", "b", true)

	// It returns with its old mounts.
	if len(b.mounts()) == 0 {
		t.Fatal("the silent node lost its mounts")
	}
	b.reconnect()
	b.join()
	b.run("path", "stays", "data").Want(1)
	b.awaitNoMounts()
	b.awaitWorkload("stays", "belay node resume b")
	b.ok("node", "resume")
	b.wantData("stays")
	s.wantAttached("db", "a")
}

func TestFencedNodeThatRebootsOfflineStagesNothing(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.powerOff()
	a.ok("node", "fence", "b")
	a.apply(pod("db", "a"))

	b.powerOn()
	b.cutOff()
	b.serve()
	b.server.Await("cut off from the store")
	b.run("path", "db", "data").Want(1)
	b.wantMounts(nil)
	b.reconnect()
	b.server.Await("in touch with the store")
	a.ok("delete", "pod", "db")
	s.awaitNothingLeft(a, b)
}

func TestFenceCommandRunsOnlyForACrashedNodeThatAnotherWaitsFor(t *testing.T) {
	s, a, b := pair(t)
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	d := s.node("d", testdriver.Config{Services: testdriver.NodeOnly})
	asked, works := filepath.Join(a.host.Dir, "asked"), filepath.Join(a.host.Dir, "works")
	script := a.host.Write("power-off", fmt.Sprintf("#!/bin/sh\necho \"$#:$1:$2\" >>%s\ntest -e %s || { echo no answer from the switch; exit 1; }\n", asked, works))
	a.host.Must(os.Chmod(script, 0o755))
	a.apply(s.volume("crashed", once), pod("crashed", "b"), s.volume("stopped", once), pod("stopped", "c"), s.volume("idle", once), pod("idle", "d"))
	b.write("crashed")
	b.powerOff()
	c.server.Stop()
	d.powerOff()
	a.server.Stop()
	a.join("--fence-command", script+" $HOME;", "--fence-after=200ms")

	a.declare(pod("stopped", "a"))
	a.awaitWorkload("stopped", "belay was stopped there")
	a.awaitNode("d", "it is silent")
	a.declare(pod("crashed", "a"))
	a.awaitWorkload("crashed", "fencing it failed", "no answer from the switch")
	s.wantAttached("crashed", "b")

	a.host.Write(works, "")
	a.wantData("crashed")
	a.awaitNode("b", `"fenced"`, "by the controller on node a at ")
	s.wantDetachReason("crashed", "b", true)
	s.wantAttached("stopped", "c")
	s.wantAttached("idle", "d")
	log, err := os.ReadFile(asked)
	a.host.Must(err)
	if got := slices.Compact(strings.Fields(string(log))); !slices.Equal(got, []string{"2:$HOME;:b"}) {
		t.Fatalf("the command was run with %q", got)
	}
}

func TestNodesAreFencedAfterTheDelayAndOneAtATime(t *testing.T) {
	s, a, b := pair(t)
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	script := a.host.Write("power-off", `#!/bin/sh
cd "$(dirname "$0")"
echo begin >>asked
until test -e done; do sleep 0.05; done
echo end >>asked
`)
	a.host.Must(os.Chmod(script, 0o755))
	asked := a.host.Write("asked", "")
	a.apply(s.volume("one", once), pod("one", "b"), s.volume("two", once), pod("two", "c"))
	b.powerOff()
	c.powerOff()
	a.server.Stop()
	a.join("--fence-command", script, "--fence-after=1h")
	a.declare(pod("one", "a"), pod("two", "a"))
	a.awaitWorkload("one", "run belay node fence b")
	a.awaitWorkload("two", "run belay node fence c")
	a.host.WantFile(asked, "")

	a.server.Stop()
	a.join("--fence-command", script, "--fence-after=0s")
	await(a, a.api.Nodes(), "", "it is being fenced by the controller on node a")
	a.apply(s.volume("three", once), pod("three", "a"))
	s.wantAttached("one", "b")
	s.wantAttached("two", "c")
	a.host.Write("done", "")
	a.write("one")
	a.write("two")
	a.host.WantFile(asked, "begin\nend\nbegin\nend\n")
}

func TestDrainWaitsForTheDetachesAndResumeUndoesIt(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	a.driver.Inject(testdriver.Fault{Method: testdriver.Detach, Stall: true})
	drain := b.start("", "node", "drain")
	a.driver.WaitStalled(1)
	drain.Await("detach")
	a.run("node", "forget", "b").Want(1, "still has volumes")
	if drain.Exited() {
		t.Fatalf("it did not wait for the detach:\n%v", drain.Result())
	}
	a.driver.Release()
	drain.Wait().Want(0)
	s.wantAttached("db")
	s.wantDetachReason("db", "b", false)
	b.wantMounts(nil)
	a.awaitWorkload("db", "node b is drained")

	a.ok("node", "resume", "b")
	b.wantData("db")
	a.ok("node", "drain", "b")
	b.server.Stop()
	a.ok("node", "forget", "b")
	a.run("get", "node", "b").Want(1)
}

func TestForgettingAFencedNodeEndsADetachThatAlwaysFails(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	b.powerOff()
	// The machine is gone, and the storage system knows it no more.
	a.driver.Inject(testdriver.Fault{Method: testdriver.Detach, After: true, Code: codes.NotFound, Message: "no such machine"})
	a.ok("node", "fence", "b", "--wait=false")
	a.declare(pod("db", "a"))
	a.awaitWorkload("db", "being detached from node b", "no such machine")
	a.wantMounts(nil)
	a.ok("node", "forget", "b")
	a.wantData("db")
}

func TestNodeNameBelongsToOneRoot(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	mounts := b.mounts()
	twin := s.machine("b")
	serve := append([]string{"serve", "--node", "b"}, s.etcdFlags()...)
	twin.run(serve...).Want(1, "another root")

	// A lease that outlasts the test shows that the restart does not wait for it.
	b.server.Stop()
	twin.run(serve...).Want(1, "another root")
	b.join("--lease=1h")
	b.server.Kill()
	b.serve()
	b.server.Await("in touch with the store")
	b.wantData("db")
	b.wantMounts(mounts)

	b.powerOff()
	a.ok("node", "fence", "b")
	a.ok("node", "forget", "b")
	a.awaitWorkload("db", "there is no node b")
	s.awaitAbsent("b")
	twin.plug(testdriver.Config{Services: testdriver.NodeOnly})
	twin.join()
	twin.wantData("db")
}
