//go:build system

package cluster

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/belay-storage/belay/test/testdriver"
)

// newBoot gives a machine a boot ID of its own, since all share one kernel.
func (m *machine) newBoot(id string) {
	m.launch(exec.Command("mount", "--bind", m.host.Write("boot_id", id), "/proc/sys/kernel/random/boot_id")).Wait().Want(0)
}

func TestNodeThatHasItsLeaseIsNotFenced(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	mounts := b.mounts()
	a.run("node", "fence", "b").Want(1, "is running", "belay node drain b")
	a.awaitNode("b", `"ready"`)
	s.wantAttached("db", "b")
	b.wantMounts(mounts)
}

func TestCopyOfRootNeverTakesALiveLease(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	mounts, lease := b.mounts(), s.etcdctl("get", "/belay/present/b")

	// Nothing tells this machine from the original, and it has the root at the same path.
	twin := s.machine("b")
	twin.newBoot("twin")
	twin.host.Must(exec.Command("cp", "-a", b.host.Root, twin.host.Root).Run())
	twin.host.Write(twin.host.Root+"/root.path", twin.host.Root+"\n")
	twin.run("serve").Want(1, "running on another machine", "belay node copied")
	if now := s.etcdctl("get", "/belay/present/b"); now != lease {
		t.Fatalf("the lease was %q, and is %q", lease, now)
	}
	b.server.Stop()
	twin.run("serve").Want(1, "running on another machine")
	twin.wantMounts(nil)
	b.wantMounts(mounts)

	twin.ok("node", "copied")
	twin.name = "c"
	twin.join()
	s.wantAttached("db", "b")
}

func TestQuickRebootWaitsOutItsOwnLease(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	b.server.Kill()
	b.join("--lease=4s")
	b.powerOff()
	b.powerOn()
	b.newBoot("second")
	b.join()
	b.wantData("db")
}

func TestFencingTheOldNameOfReinstalledHostLeavesItsVolumesAttached(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("shared", "ReadWriteMany"), podOn("shared", "old", "b"), s.volume("db", once), pod("db", "b"))
	b.powerOff()
	s.storage.PowerOff("b")
	heir := s.machine("b")
	heir.plug(testdriver.Config{Services: testdriver.NodeOnly})
	heir.name = "c"
	heir.join()
	a.apply(podOn("shared", "new", "c"))
	heir.write("new")

	a.ok("node", "fence", "b")
	s.wantAttached("shared", "b")
	s.wantAttached("db")
	s.wantDetachReason("db", "b", false)
	if slices.ContainsFunc(s.storage.Calls(testdriver.Detach), func(call testdriver.Call) bool { return call.Volume == "shared" }) {
		t.Fatal("the volume was detached from the machine that uses it")
	}
	heir.wantData("new")
}
