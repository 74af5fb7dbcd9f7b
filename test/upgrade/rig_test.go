//go:build system

package upgrade

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// site is a storage system and, unless it is for a single host, an etcd.
type site struct {
	t    *testing.T
	dir  string
	etcd *etcdtest.Cluster
	// capacity, if set, is the size of every volume that the storage system makes.
	capacity int64
}

func newCluster(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, dir: sandbox.Dir(t)}
	s.startEtcd()
	return s
}

func (s *site) startEtcd() { s.etcd = etcdtest.Start(s.t, etcdtest.Options{}) }

func wantPart(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("want %q in %s", part, text)
	}
	return nil
}

func (s *site) tool(command ...string) string {
	s.t.Helper()
	sandbox.NeedPrograms(s.t, command[0])
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "ETCDCTL_API=3")
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

func (s *site) etcdctl(args ...string) string {
	s.t.Helper()
	return s.tool(append([]string{"etcdctl", "--dial-timeout=60s", "--command-timeout=60s", "--endpoints", s.etcd.Endpoints[0]}, args...)...)
}

const clusterKey = "/belay/state/cluster"

func (s *site) value(key string) string {
	return strings.TrimSpace(s.etcdctl("get", "--print-value-only", key))
}

func (s *site) wantFormat(format int) {
	s.t.Helper()
	if cluster := s.value(clusterKey); !strings.Contains(cluster, fmt.Sprintf(`"format":%d,`, format)) {
		s.t.Fatalf("want format %d in %s", format, cluster)
	}
}

// setFormat does what the controller of another version would.
func (s *site) setFormat(format int) {
	_, rest, _ := strings.Cut(s.value(clusterKey), ",")
	s.etcdctl("put", clusterKey, fmt.Sprintf(`{"format":%d,%s`, format, rest))
}

func (s *site) backUp() string {
	file := filepath.Join(sandbox.Dir(s.t), "etcd.db")
	s.etcdctl("snapshot", "save", file)
	return file
}

// holds reports whether a file has a secret's value, in either of its spellings.
func (s *site) holds(path, value string) bool {
	s.t.Helper()
	content, err := os.ReadFile(path)
	if err != nil && !os.IsNotExist(err) {
		s.t.Fatal(err)
	}
	return bytes.Contains(content, []byte(value)) || bytes.Contains(content, []byte(base64.RawStdEncoding.EncodeToString([]byte(value))))
}

func (s *site) wantNotInBackup(values ...string) {
	s.t.Helper()
	backup := s.backUp()
	for _, value := range values {
		if s.holds(backup, value) {
			s.t.Errorf("a backup of etcd holds %q", value)
		}
	}
}

// node is a root with a driver. It runs this belay, or the release if old is set.
type node struct {
	*harness.Host
	site   *site
	name   string
	old    bool
	driver *testdriver.Driver
	server *harness.Process
	// oldIdentity is root.json as the release left it.
	oldIdentity []byte
}

func (s *site) host(name string) *harness.Host {
	h := harness.New(s.t)
	h.Root = filepath.Join(s.dir, name)
	return h
}

// node returns one that is not serving.
func (s *site) node(name string) *node {
	n := &node{Host: s.host(name), site: s, name: name}
	n.driver = n.Driver(testdriver.Config{Backend: filepath.Join(s.dir, "backend"), NodeID: name, Capacity: s.capacity})
	return n
}

func (s *site) newNode(name string, flags ...string) *node {
	n := s.node(name)
	n.serve(flags...)
	return n
}

func (s *site) oldNode(name string) *node {
	n := s.node(name)
	n.old = true
	n.serve()
	return n
}

func (n *node) start(input string, args ...string) *harness.Process {
	cmd := n.Command(args...)
	if n.old {
		cmd.Path = released(n.site.t)
	}
	cmd.Stdin = strings.NewReader(input)
	return n.Launch(cmd)
}

func (n *node) run(args ...string) harness.Result { return n.start("", args...).Wait() }

func (n *node) ok(args ...string) harness.Result {
	n.site.t.Helper()
	return n.run(args...).Want(0)
}

func (n *node) apply(manifest string, flags ...string) {
	n.site.t.Helper()
	n.start(manifest, append([]string{"apply", "-f", "-", "--timeout=80s"}, flags...)...).Wait().Want(0)
}

// launch starts serve, and does not wait for etcd.
func (n *node) launch(flags ...string) {
	n.site.t.Helper()
	if n.site.etcd != nil {
		flags = append(flags, "--lease=3s", "--etcd", n.site.etcd.Endpoints[0])
	}
	n.server = n.start("", append([]string{"serve", "--node", n.name}, flags...)...)
	n.server.Await("serving")
}

func (n *node) serve(flags ...string) {
	n.site.t.Helper()
	n.launch(flags...)
	if n.site.etcd != nil {
		n.server.Await("in touch with the store")
	}
}

func (n *node) upgrade(flags ...string) {
	n.site.t.Helper()
	n.server.Stop()
	if n.old {
		var err error
		n.oldIdentity, err = os.ReadFile(filepath.Join(n.Root, layout.Identity))
		n.Must(err)
	}
	n.old = false
	n.serve(flags...)
}

// putBack stops the node and returns it to the release, with the root.json that
// the release can read. Then only the store's format can keep it out.
func (n *node) putBack() {
	n.site.t.Helper()
	n.server.Stop()
	n.old = true
	if n.oldIdentity != nil {
		n.Write(filepath.Join(n.Root, layout.Identity), string(n.oldIdentity))
	}
}

// await repeats a command until it succeeds and prints the text, and returns its output.
func (n *node) await(text string, args ...string) (stdout string) {
	n.site.t.Helper()
	sandbox.Eventually(n.site.t, func() error {
		result := n.run(args...)
		if result.Code != 0 || !strings.Contains(result.Stdout+result.Stderr, text) {
			return fmt.Errorf("want %q from %v", text, result)
		}
		stdout = result.Stdout
		return nil
	})
	return stdout
}

// file waits for a workload's volume v, and names a file in it.
func (n *node) file(workload, name string) string {
	n.site.t.Helper()
	return filepath.Join(strings.TrimSpace(n.await("/", "path", workload, "v")), name)
}

func (n *node) wantPassword(workload, want string) {
	n.site.t.Helper()
	n.WantFile(n.file(workload, "password"), want)
}

// wantMounts compares IDs too, so a volume that was mounted again does not pass.
func (n *node) wantMounts(want []mounts.Mount) {
	n.site.t.Helper()
	same := func(a, b mounts.Mount) bool { return a.ID == b.ID && a.Path == b.Path }
	if got := n.Mounts(); len(got) == 0 || !slices.EqualFunc(got, want, same) {
		n.site.t.Fatalf("node %s has the mounts %v, want %v", n.name, got, want)
	}
}

// filesWith lists the root's own files that hold a secret's value.
func (n *node) filesWith(value string) (found []string) {
	mounted := n.Mounts()
	n.Must(filepath.WalkDir(n.Root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // serve has removed it since it was listed
		}
		if entry.IsDir() && slices.ContainsFunc(mounted, func(m mounts.Mount) bool { return m.Path == path }) {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() && n.site.holds(path, value) {
			found = append(found, entry.Name())
		}
		return nil
	}))
	return found
}

func (n *node) wantNoFileWith(values ...string) {
	n.site.t.Helper()
	for _, value := range values {
		if files := n.filesWith(value); len(files) > 0 {
			n.site.t.Errorf("%q is in %q", value, files)
		}
	}
}

// The values that a secret has had.
const (
	first  = "first-swordfish-value"
	second = "second-swordfish-one"
	third  = "third-swordfish-value"
)

func object(version, kind, name, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", version, kind, name, fields)
}

func secret(name, password string) string {
	return object("v1", "Secret", name, "stringData: {password: "+password+"}")
}

// pod is a workload with one volume, which is named v.
func pod(name, node, source string) string {
	return object("v1", "Pod", name, "spec: {nodeName: "+node+", volumes: [{name: v, "+source+"}]}")
}

func reader(name, node, secret string) string {
	return pod(name, node, "secret: {secretName: "+secret+"}")
}

// app is a workload on a claim of the same name.
func app(name, node, class string) string {
	return object("v1", "PersistentVolumeClaim", name, "spec: {storageClassName: "+class+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}") +
		pod(name, node, "persistentVolumeClaim: {claimName: "+name+"}")
}

// csiClass gives the driver the secret "key" at every step.
var csiClass = object("storage.k8s.io/v1", "StorageClass", "csi", "provisioner: "+testdriver.DefaultName+", reclaimPolicy: Retain, "+
	"parameters: {csi.storage.k8s.io/secret-name: key, csi.storage.k8s.io/secret-namespace: default}")
