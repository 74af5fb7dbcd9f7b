//go:build system

package cluster

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestEtcdIsReachedWithAClientCertificateUnderAPrefix(t *testing.T) {
	s := newSite(t, etcdtest.Options{TLS: true})
	a := s.machine("a")
	a.plug(testdriver.Config{})
	a.join("--etcd-prefix=/blue")
	a.apply(s.volume("db", once), pod("db", "a"))
	for key := range strings.FieldsSeq(s.etcdctl("get", "--keys-only", "--from-key", "")) {
		if !strings.HasPrefix(key, "/blue/") {
			t.Errorf("etcd has the key %s", key)
		}
	}
	a.server.Stop()
	a.ok("get", "pod", "db") // the root remembers all of the flags

	b := s.machine("b")
	b.serve("--etcd", s.etcd.Endpoints[0], "--etcd-prefix=/blue", "--etcd-ca", s.etcd.CA)
	b.server.Await("cut off from the store")
	b.run("get", "nodes").Want(1, "etcd at https://")
	b.server.Stop()
	b.join("--etcd-prefix=/green")
	b.run("get", "pod", "db").Want(1)
}

func (s *site) backUp() string {
	file := filepath.Join(sandbox.Dir(s.t), "backup.db")
	s.etcdctl("snapshot", "save", file)
	return file
}

func (s *site) restore(backup string) {
	tool := "etcdutl"
	if _, err := exec.LookPath(tool); err != nil {
		tool = "etcdctl"
	}
	s.replaceEtcdData(func(dir string) { s.tool("", tool, "snapshot", "restore", backup, "--data-dir", dir) })
}

func TestRestoredStoreChangesNothingUntilEveryNodeHasReported(t *testing.T) {
	s, a, b := pair(t)
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	a.apply(s.volume("db", once), pod("db", "a"), s.volume("next", once))
	a.write("db")
	backup := s.backUp()

	// The backup has db on a, and knows nothing of late.
	a.apply(pod("db", "b"), s.volume("late", once), pod("late", "b"))
	b.write("late")
	mounts, calls := b.mounts(), len(s.storage.Calls(testdriver.Detach))
	c.powerOff()
	s.restore(backup)
	a.server.Await("belay cluster restored")
	b.server.Await("belay cluster restored")
	b.start(pod("next", "b"), "apply", "-f", "-").Wait().Want(1, "belay cluster restored")

	b.ok("cluster", "restored")
	a.awaitNode("a", `"ready"`)
	a.awaitNode("b", `"ready"`)
	a.declare(pod("next", "a"), pod("db", "b"))
	a.awaitWorkload("next", "node c has not yet reported its holds")
	s.wantAttached("next")
	if now := s.storage.Calls(testdriver.Detach); len(now) != calls {
		t.Fatalf("detached before all had reported: %v", now[calls:])
	}

	a.ok("node", "fence", "c")
	a.write("next")
	b.wantData("db")
	s.wantAttached("db", "b")
	b.awaitWorkload("late", "the store does not mention it")
	s.wantAttached("late", "b")
	a.apply(s.volume("late", once), pod("late", "b"))
	b.wantData("late")
	b.wantMounts(mounts)
	for _, name := range []string{"db", "late", "next"} {
		a.ok("delete", "pod", name)
	}
	s.awaitNothingLeft(a, b)
}

func TestControllerNoticesARestoreThatUndoesOnlyOtherNodesWork(t *testing.T) {
	s, a, b := pair(t)
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	a.apply(s.volume("db", once), pod("db", "b"))
	backup := s.backUp()
	a.apply(pod("db", "c"))
	attaches := len(s.storage.Calls(testdriver.Attach))
	b.cutOff()
	c.cutOff()
	s.restore(backup)
	a.server.Await("belay cluster restored")
	if calls := s.storage.Calls(testdriver.Attach); len(calls) > attaches {
		t.Fatalf("attached on the backup's word: %v", calls[attaches:])
	}
}

// Nothing in such a store shows that it is old, as after --bump-revision.
func TestRestoreIsAnnouncedBeforeAnyServeStarts(t *testing.T) {
	s := newSite(t, etcdtest.Options{})
	a := s.node("a", testdriver.Config{}, "--manifests", sandbox.Dir(t))
	b := s.node("b", testdriver.Config{Services: testdriver.NodeOnly})
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	a.apply(s.volume("db", once), pod("db", "b"))
	backup := s.backUp()
	a.apply(pod("db", "c"))
	c.write("db")
	for _, m := range s.machines {
		m.server.Stop()
	}
	calls, mounts := len(s.storage.Calls(testdriver.Attach, testdriver.Detach)), c.mounts()
	before := s.revision()
	s.restore(backup)
	for range before - s.revision() {
		s.etcdctl("put", "another user's", "key")
	}

	a.ok("cluster", "restored")
	a.join()
	b.join()
	a.awaitNode("c", `"unknown"`)
	await(a, a.api.Attachments(), "", "node c has not yet reported")
	if now := s.storage.Calls(testdriver.Attach, testdriver.Detach); len(now) > calls {
		t.Fatalf("acted on the backup's word: %v", now[calls:])
	}
	c.join()
	a.apply(pod("db", "c"))
	c.wantData("db")
	c.wantMounts(mounts)
	s.awaitAttached("db", "c")
}

func (s *site) revision() int {
	var answer struct{ Header struct{ Revision int } }
	if err := json.Unmarshal([]byte(s.etcdctl("get", "none", "--write-out=json")), &answer); err != nil {
		s.t.Fatal(err)
	}
	return answer.Header.Revision
}

func TestEmptiedOrForeignStoreTearsNothingDown(t *testing.T) {
	s, a, b := pair(t)
	objects := []string{class("Delete"), claim("db", "csi"), pod("db", "b")}
	a.apply(objects...)
	b.write("db")
	mounts := b.mounts()

	s.replaceEtcdData(func(string) {})
	b.server.Await("the store is empty", "belay cluster restored")
	b.run("get", "nodes").Want(1, "the store is empty")

	stranger := s.machine("b")
	stranger.join()
	b.server.Await("and this node belongs to")
	b.run("cluster", "restored").Want(1, "not that of this node's cluster")
	b.run("delete", "pod", "db").Want(1, "check --etcd")
	b.wantMounts(mounts)
	stranger.powerOff()

	s.replaceEtcdData(func(string) {})
	a.ok("cluster", "restored")
	a.awaitNode("a", `"ready"`)
	a.awaitNode("b", `"ready"`)
	a.apply(objects...)
	b.wantData("db")
	b.wantMounts(mounts)
	if calls := s.storage.Calls(testdriver.Detach, testdriver.Delete); len(calls) > 0 {
		t.Fatalf("torn down: %v", calls)
	}
	a.apply(pod("db", "a"))
	a.wantData("db")
}

func TestWorkloadsRunOnWithoutEtcd(t *testing.T) {
	s, a, b := pair(t)
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	canary, mounts := b.canary("db"), b.mounts()
	watched := filepath.Join(b.host.Dir, "manifests")
	b.host.Must(os.Mkdir(watched, 0o755))

	s.etcd.Kill()
	b.server.Kill()
	b.run("delete", "pod", "db").Want(1, "etcd at http://")
	b.serve("--manifests", watched)
	b.server.Await("cut off from the store")
	b.start(pod("db", "a"), "apply", "-f", "-").Wait().Want(1, "etcd at http://")
	b.host.WantFile(canary, "db")
	b.wantMounts(mounts)

	local := b.host.Write("local.yaml", claim("local", "dir")+"---\n"+pod("local", ""))
	b.host.Must(os.Rename(local, filepath.Join(watched, "local.yaml")))
	b.write("local")
	mounts = b.mounts()

	s.etcd.Restart()
	a.awaitWorkload("local", `"state":"ready"`)
	b.wantData("local")
	b.wantData("db")
	b.wantMounts(mounts)
	b.host.Must(os.Remove(filepath.Join(watched, "local.yaml")))
	a.ok("delete", "pod", "db")
	s.awaitNothingLeft(a, b)
}
