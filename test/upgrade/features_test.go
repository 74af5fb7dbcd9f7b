//go:build system

package upgrade

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// Each test here takes something that this belay stores and the release does not
// know, and shows that it waits for the upgrade or that the release cannot harm it.

const waits = "waits until every node of the cluster is upgraded"

// mixed returns a cluster in which a runs the release and leads, and b is upgraded.
func mixed(s *site, flagsOfB ...string) (a, b *node) {
	a = s.oldNode("a")
	a.server.Await("now the controller")
	b = s.oldNode("b")
	b.upgrade(flagsOfB...)
	return a, b
}

// handOver makes the other node the controller.
func (n *node) handOver(to *node, flags ...string) {
	n.server.Stop()
	sandbox.Eventually(n.site.t, func() error { return wantPart("["+n.site.value("/belay/leader")+"]", "["+to.name+"]") })
	n.serve(flags...)
}

func (s *site) awaitFormat2() {
	sandbox.Eventually(s.t, func() error { return wantPart(s.value(clusterKey), `"format":2`) })
}

// dropFromStore deletes an app and has the release forget its retained volume, whose
// data is then only on the disk.
func dropFromStore(old *node, name string, asked *node) {
	volume := harness.Get[api.Claim](asked.Host, "claims", name)[0].Status.Volume
	old.ok("delete", "pod", name)
	old.ok("delete", "pvc", name)
	old.ok("delete", "pv", volume)
}

func TestOldControllerFindsTheDataOfAVolumeThatANewOneMade(t *testing.T) {
	a, b := mixed(newCluster(t))
	a.handOver(b)
	b.apply(app("listed", "a", "dir") + app("unlisted", "a", "dir"))
	a.Write(a.file("listed", "password"), "first rows")
	a.Write(a.file("unlisted", "password"), "second rows")
	b.ok("delete", "pod", "listed")
	b.ok("delete", "pvc", "listed")
	dropFromStore(a, "unlisted", b)

	b.handOver(a)
	a.apply(app("listed", "a", "dir") + app("unlisted", "a", "dir"))
	a.wantPassword("listed", "first rows")
	a.wantPassword("unlisted", "second rows")
}

func TestDataWithoutARecordIsNotOfferedToAnOldController(t *testing.T) {
	s := newCluster(t)
	a := s.oldNode("a")
	a.server.Await("now the controller")
	b := s.oldNode("b")
	a.apply(app("db", "b", "dir"))
	b.Write(b.file("db", "password"), "rows")
	dropFromStore(a, "db", a)

	// With a watched directory, a node marks itself unlisted until it has listed its pool.
	b.upgrade("--manifests", sandbox.Dir(t))
	sandbox.Eventually(t, func() error {
		if strings.Contains(s.value("/belay/state/nodes/b/node"), "unlisted") {
			return errors.New("node b has not listed its pool")
		}
		return nil
	})
	a.apply(app("other", "b", "dir"))
	if _, err := os.Stat(b.file("other", "password")); err == nil {
		t.Fatal("another claim was given the data")
	}

	a.upgrade()
	s.awaitFormat2()
	a.apply(app("db", "b", "dir"))
	b.wantPassword("db", "rows")
}

func TestEditAndDrainWaitWhileAnOldBelayWouldDropAnEmptyDir(t *testing.T) {
	s, dir := newCluster(t), sandbox.Dir(t)
	a, b := mixed(s, "--manifests", dir)
	file := b.Write(filepath.Join(dir, "web.yaml"), pod("web", "b", "emptyDir: {}"))
	b.Write(b.file("web", "password"), "scratch")
	onB := b.Mounts()

	b.Write(file, pod("web", "b", "emptyDir: {}}, {name: more, emptyDir: {}"))
	b.await("changing a workload's volumes "+waits, "get", "pods")
	b.run("node", "drain").Want(1, "emptyDir of workload web", waits)
	b.wantMounts(onB)

	a.upgrade()
	s.awaitFormat2()
	b.upgrade() // a running belay reads the file again within a minute
	b.await("/", "path", "web", "more")
	b.wantPassword("web", "scratch")
	b.ok("node", "drain")
	b.ok("node", "resume")
	b.wantPassword("web", "scratch")
}

func TestEmptyDirThatANewControllerKeptOutlastsAnOldOne(t *testing.T) {
	a, b := mixed(newCluster(t))
	a.handOver(b)
	a.apply(pod("web", "b", "emptyDir: {}"))
	b.Write(b.file("web", "password"), "scratch")
	// The release's command does not know that a parked assignment counts as drained.
	a.ok("node", "drain", "b", "--wait=false")
	const assignment = "/belay/state/nodes/b/assignments/default/web"
	sandbox.Eventually(t, func() error { return wantPart(a.site.value(assignment), `"released":true`) })

	b.handOver(a)
	sandbox.Eventually(t, func() error { return wantPart("["+a.site.value(assignment)+"]", "[]") })
	a.ok("node", "resume", "b")
	b.wantPassword("web", "scratch")
}

func TestForgettingADriverWaitsWhileAnOldBelayWouldEraseTheMark(t *testing.T) {
	s := newCluster(t)
	a, b := mixed(s)
	a.apply(secret("key", first) + csiClass + app("db", "a", "csi"))
	a.driver.Kill()
	b.driver.Kill()
	b.ok("delete", "pod", "db", "--wait=false")
	b.run("volume", "forget", "db").Want(1, waits)
	b.ok("get", "claims", "db").Want(0, "bound")

	a.upgrade()
	s.awaitFormat2()
	b.ok("volume", "forget", "db")
	if left := a.Mounts(); len(left) > 0 {
		t.Errorf("node a still has the mounts %v", left)
	}
}

func TestOldBelayLeavesHiddenNamesAndATooSmallVolumeAsTheyAre(t *testing.T) {
	s := newCluster(t)
	s.capacity = 8 << 20
	a, b := mixed(s)
	a.handOver(b)
	class := func(metadata string) string {
		return object("storage.k8s.io/v1", "StorageClass", "csi"+metadata, "provisioner: "+testdriver.DefaultName)
	}
	claim, _, _ := strings.Cut(app("db", "b", "csi"), pod("db", "b", "persistentVolumeClaim: {claimName: db}"))
	b.apply(class(`, annotations: {belay/send-names: "false"}`)+claim, "--wait=false")
	b.await("less than", "get", "claims")
	stored := func() string {
		return s.value("/belay/state/classes/csi") + s.etcdctl("get", "--prefix", "/belay/state/volumes/")
	}
	before := stored()
	b.Must(errors.Join(wantPart(before, `"hideNames":true`), wantPart(before, `"tooSmall":true`)))

	b.handOver(a)
	a.apply(class("") + claim)
	if now := stored(); now != before {
		t.Errorf("%s became %s", before, now)
	}
	a.handOver(b)
	b.await("less than", "get", "claims")
}

func TestGrowthWaitsForTheUpgrade(t *testing.T) {
	s := newCluster(t)
	a, b := mixed(s)
	a.apply(app("db", "a", "dir"))
	b.Run("volume", "resize", "db", "20Gi").Want(1, "growing a volume "+waits)

	a.upgrade()
	s.awaitFormat2()
	// The volume is on a, and grows under either node's lead.
	b.OK("volume", "resize", "db", "+20Gi")
	b.handOver(a)
	b.OK("volume", "resize", "db", "+20Gi")
	if size := harness.Get[api.Claim](a.Host, "claims", "db")[0].Status.Size; size != 40<<30+16<<20 {
		t.Fatalf("the volume has %d bytes", size)
	}
}
