//go:build system

package upgrade

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

var writeArchives = flag.Bool("archives", false, "first write the archives that testdata lacks")

var classes = []string{"dir", "disk", "csi"}

// fill gives a node a volume of each class that is in use, and one that is
// retained. Each holds its own name.
func (n *node) fill() {
	sandbox.NeedRoot(n.site.t)
	n.apply(secret("key", first))
	n.apply(secret("key", second) + csiClass + reader("reader-"+n.name, n.name, "key"))
	for _, class := range classes {
		live, kept := "live-"+class+"-"+n.name, "kept-"+class+"-"+n.name
		n.apply(app(live, n.name, class) + app(kept, n.name, class))
		n.Write(n.file(live, "password"), live)
		n.Write(n.file(kept, "password"), kept)
		n.ok("delete", "pod", kept)
		n.ok("delete", "claim", kept)
	}
}

func (n *node) wantLiveVolumes() {
	n.site.t.Helper()
	n.wantPassword("reader-"+n.name, second)
	for _, class := range classes {
		n.wantPassword("live-"+class+"-"+n.name, "live-"+class+"-"+n.name)
	}
}

// wantRetainedVolumes makes their claims again.
func (n *node) wantRetainedVolumes() {
	n.site.t.Helper()
	for _, class := range classes {
		kept := "kept-" + class + "-" + n.name
		n.apply(app(kept, n.name, class))
		n.wantPassword(kept, kept)
	}
}

var complaint = regexp.MustCompile(`level=(WARN|ERROR).*(store|journal|record|explain|secret)`)

func (n *node) wantNoComplaint() {
	n.site.t.Helper()
	if found := complaint.FindString(n.server.Result().Stderr); found != "" {
		n.site.t.Errorf("something was not understood: %s", found)
	}
}

// releasedHost is a single host that the release has filled.
func (s *site) releasedHost() []*node {
	a := s.oldNode("a")
	a.fill()
	return []*node{a}
}

// releasedCluster grew from a single host, so its first root has the store that it set aside.
func (s *site) releasedCluster() []*node {
	a := s.releasedHost()[0]
	a.server.Stop()
	s.startEtcd()
	a.serve()
	b := s.oldNode("b")
	b.fill()
	return []*node{a, b}
}

var releasedSites = map[string]func(*site) []*node{"host": (*site).releasedHost, "cluster": (*site).releasedCluster}

// wantUpgraded checks nodes that now run this belay.
func (s *site) wantUpgraded(nodes []*node) {
	s.t.Helper()
	for _, n := range nodes {
		n.wantRetainedVolumes()
		n.wantNoFileWith(first)
		n.wantNoComplaint()
	}
	if s.etcd != nil {
		sandbox.Eventually(s.t, func() error { return wantPart(nodes[0].Transcript()+nodes[1].Transcript(), upgraded) })
		s.wantNotInBackup(first, second)
		nodes[0].wantNoFileWith(second)
	}
	if calls := nodes[0].driver.Calls(testdriver.Delete); len(calls) > 0 {
		s.t.Errorf("deleted: %v", calls)
	}
	nodes[0].putBack()
	nodes[0].run("get", "claims").Want(1, tooOld)
}

func TestWhatTheReleaseMountedIsUndisturbed(t *testing.T) {
	t.Parallel()
	for name, build := range releasedSites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &site{t: t, dir: sandbox.Dir(t)}
			nodes := build(s)
			if len(nodes[0].filesWith(second)) == 0 {
				t.Fatal("the release left no secret to find")
			}
			undoing := []testdriver.Method{testdriver.Unpublish, testdriver.Unstage, testdriver.Detach}
			undone := len(nodes[0].driver.Calls(undoing...))
			for _, n := range nodes {
				before := n.Mounts()
				n.upgrade()
				n.wantLiveVolumes()
				n.wantMounts(before)
			}
			s.wantUpgraded(nodes)
			if calls := nodes[0].driver.Calls(undoing...); len(calls) > undone {
				t.Errorf("undone: %v", calls[undone:])
			}
		})
	}
}

// storedHome is where an archive was made and is opened, since it holds absolute
// paths. Every machine has it, and the sandbox lets a test cover it.
const (
	storedHome = "/dev/shm"
	storedEtcd = storedHome + "/etcd.db"
)

func atStoredHome(t *testing.T) *site {
	sandbox.NeedRoot(t)
	if err := unix.Mount("stored", storedHome, "tmpfs", 0, "mode=755"); err != nil {
		t.Fatal(err)
	}
	var home unix.Stat_t
	if err := unix.Stat(storedHome, &home); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, device := range sandbox.Loops(storedHome) {
			if err := detachIfOn(device, home.Dev); err != nil {
				t.Errorf("%s: %v", device, err)
			}
		}
		if err := unix.Unmount(storedHome, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	return &site{t: t, dir: storedHome}
}

// detachIfOn goes by the filesystem, since the same path names other files outside
// the sandbox. The kernel detaches a busy device when its last user goes.
func detachIfOn(device string, filesystem uint64) error {
	fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if status, _ := unix.IoctlLoopGetStatus64(fd); status.Device != filesystem {
		return nil
	}
	return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
}

// archive stores the nodes as a power cut would leave them, if it came after a sync.
func (s *site) archive(file string, nodes []*node) {
	for _, n := range nodes {
		n.server.Stop()
		n.driver.Kill()
		for _, m := range slices.Backward(n.Mounts()) {
			n.Must(unix.Unmount(m.Path, 0))
		}
	}
	if s.etcd != nil {
		s.etcdctl("snapshot", "save", storedEtcd)
	}
	s.tool("tar", "--create", "--gzip", "--sparse", "--numeric-owner", "--file", file, "--directory", storedHome, ".")
}

// restoreEtcd starts etcd on the archive's backup, if it has one.
func (s *site) restoreEtcd() {
	if _, err := os.Stat(storedEtcd); err != nil {
		return
	}
	s.startEtcd()
	s.etcd.Kill()
	tool := "etcdutl"
	if _, err := exec.LookPath(tool); err != nil {
		tool = "etcdctl"
	}
	dir := s.etcd.Members[0].Dir
	if err := os.Rename(dir, dir+".empty"); err != nil {
		s.t.Fatal(err)
	}
	s.tool(tool, "snapshot", "restore", storedEtcd, "--data-dir", dir)
	s.etcd.Restart()
}

// The archives that exist are never written again.
func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	for name, build := range releasedSites {
		file := filepath.Join("testdata", "format1-"+name+".tar.gz")
		if _, err := os.Stat(file); err != nil && *writeArchives {
			t.Run("write "+name, func(t *testing.T) {
				s := atStoredHome(t)
				s.archive(file, build(s))
			})
		}
		t.Run(name, func(t *testing.T) {
			s := atStoredHome(t)
			s.tool("tar", "--extract", "--file", file, "--directory", storedHome)
			s.restoreEtcd()
			roots, _ := filepath.Glob(filepath.Join(storedHome, "*", layout.Identity))
			var nodes []*node
			for _, root := range roots {
				nodes = append(nodes, s.newNode(filepath.Base(filepath.Dir(root))))
			}
			for _, n := range nodes {
				n.wantLiveVolumes()
			}
			s.wantUpgraded(nodes)
		})
	}
}
