//go:build system

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
)

const (
	upgraded = "all secrets are sealed"
	tooOld   = "use a newer belay"
)

func TestClusterIsUpgradedOneNodeAtATime(t *testing.T) {
	s := newCluster(t)
	a := s.oldNode("a")
	a.server.Await("now the controller")
	b := s.oldNode("b")
	a.apply(secret("key", first) + csiClass + app("db", "b", "csi") + reader("on-a", "a", "key") + reader("on-b", "b", "key"))
	b.Write(b.file("db", "password"), "rows")
	onA, onB := a.Mounts(), b.Mounts()

	b.upgrade()
	b.ok("get", "secrets").Want(0, "not sealed", "upgrade belay on node a")
	b.apply(secret("key", second))
	a.wantPassword("on-a", second)
	b.wantMounts(onB)

	// The old belay rewrites objects, under either controller, and loses nothing of the new one's.
	announced := s.value(clusterKey + "/members/b")
	a.server.Stop()
	b.server.Await("now the controller")
	b.ok("get", "nodes").Want(0, "start the newer belay on, or fence, node a")
	a.serve()
	a.apply(app("more", "a", "csi"))
	a.ok("delete", "pod", "more")
	if now := s.value(clusterKey + "/members/b"); now != announced || now == "" {
		t.Fatalf("%s became %s", announced, now)
	}
	s.wantFormat(1)

	a.upgrade()
	b.server.Await(upgraded)
	s.wantFormat(2)
	s.wantNotInBackup(first, second)
	a.wantPassword("on-a", second)
	b.wantPassword("on-b", second)
	b.wantPassword("db", "rows")
	a.wantMounts(onA)
	b.wantMounts(onB)

	// Put back, the old belay changes nothing, and keeps its mounts.
	a.putBack()
	stored := s.etcdctl("get", "--prefix", "/belay/state/secrets/")
	a.launch()
	a.server.Await(tooOld)
	a.start(secret("key", third), "apply", "-f", "-").Wait().Want(1, tooOld)
	if s.etcdctl("get", "--prefix", "/belay/state/secrets/") != stored || s.value("/belay/leader") != "b" {
		t.Error("the old belay has written, or leads")
	}
	a.wantMounts(onA)
}

func TestUpgradeWaitsForANodeThatWasPutBackAndForOneThatIsSilent(t *testing.T) {
	s := newCluster(t)
	a, b, c := s.oldNode("a"), s.oldNode("b"), s.oldNode("c")
	b.upgrade()
	b.putBack()
	b.serve()
	c.server.Kill()
	a.upgrade()
	a.await("start the newer belay on, or fence, node c; upgrade belay on node b", "get", "nodes")
	b.upgrade()
	s.wantFormat(1)
	a.ok("node", "fence", "c")
	s.awaitFormat2()
	c.launch()
	c.server.Await(tooOld)
}

func TestOldNodeThatWasInAsTheFormatRoseIsKeptOutAndNotFenced(t *testing.T) {
	s := newCluster(t)
	b := s.oldNode("b")
	b.apply(secret("key", first) + csiClass + app("db", "b", "csi"))
	b.Write(b.file("db", "password"), "rows")
	onB, poweredOff := b.Mounts(), filepath.Join(s.dir, "powered-off")
	a := s.newNode("a", "--fence-command", "mkdir "+poweredOff, "--fence-after=0s")
	b.server.Stop()
	a.server.Await("now the controller")
	b.serve()

	s.setFormat(2)
	b.server.Await(tooOld)
	a.apply(app("db", "a", "csi"), "--wait=false")
	a.await("belay was stopped there", "describe", "pod", "db")
	a.await("too old for the store", "get", "nodes")
	b.wantMounts(onB)
	b.upgrade()
	a.wantPassword("db", "rows")
	if _, err := os.Stat(poweredOff); err == nil {
		t.Error("the fence command was run")
	}
}

func TestNewerFormatIsNoticedInMidSession(t *testing.T) {
	s := newCluster(t)
	a, b := s.newNode("a"), s.newNode("b")
	a.apply(secret("key", first) + reader("web", "b", "key"))
	onB := b.Mounts()
	s.setFormat(99)
	for _, n := range []*node{a, b} {
		n.server.Await("format 99", tooOld)
		n.run("delete", "pod", "web").Want(1, tooOld)
	}
	if leader := s.value("/belay/leader"); leader != "" {
		t.Errorf("node %s leads", leader)
	}
	b.wantMounts(onB)
}

func TestHistoryOfASharedEtcdIsLeftToItsOperator(t *testing.T) {
	s := newCluster(t)
	s.etcdctl("put", "/other", "earlier")
	s.etcdctl("put", "/other", "later")
	a := s.oldNode("a")
	a.apply(secret("key", first))
	a.upgrade()
	a.await("etcdctl compact", "get", "secrets")
	if old := s.etcdctl("get", "--rev=2", "/other"); !strings.Contains(old, "earlier") {
		t.Errorf("another user's history is %q", old)
	}
	_, revision, _ := strings.Cut(s.etcdctl("get", "none", "--write-out=fields"), `"Revision" : `)
	s.etcdctl("compact", "--physical", strings.Fields(revision)[0])
	s.etcdctl("defrag")
	s.wantNotInBackup(first)
	sandbox.Eventually(t, func() error { return wantPart("["+a.ok("get", "secrets").Stderr+"]", "[]") })
}

func TestHTTPToAnotherHostsEtcdNeedsAFlagThatTheRootRemembers(t *testing.T) {
	t.Parallel()
	const address, warning = "192.0.2.1", "without TLS"
	s := &site{t: t, dir: sandbox.Dir(t)}
	s.tool("ip", "address", "replace", address+"/32", "dev", "lo")
	s.etcd = etcdtest.Start(t, etcdtest.Options{Host: address})

	// A root from before there was a flag goes on, with the same command line.
	a := s.oldNode("a")
	a.upgrade()
	a.ok("get", "nodes").Want(0, warning, "--etcd-allow-http")

	b := &node{Host: s.host("b"), site: s, name: "b"}
	b.run("serve", "--etcd", s.etcd.Endpoints[0]).Want(2, "--etcd-allow-http")
	b.run("serve", "--etcd", strings.TrimPrefix(s.etcd.Endpoints[0], "http://")).Want(2, "https://HOST:PORT")
	if _, err := os.Stat(b.Root); err == nil {
		t.Error("the root was made")
	}
	b.serve("--etcd-allow-http")
	b.upgrade()
	b.server.Stop()
	if said := b.ok("get", "nodes").Stderr; strings.Contains(said, warning) {
		t.Error(said)
	}
}
