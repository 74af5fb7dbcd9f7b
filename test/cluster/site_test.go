//go:build system

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(writerVar); name != "" {
		runWriter(name)
	}
	harness.Main(m)
}

// These number what the tests add to the sandbox's one network.
var sites, cables atomic.Int32

// site is a bridge with an etcd on it, a storage system, and up to five machines.
type site struct {
	t        *testing.T
	bridge   string
	subnet   int
	etcd     *etcdtest.Cluster
	backend  string
	storage  *testdriver.Driver
	machines []*machine
}

func newSite(t *testing.T, options etcdtest.Options) *site {
	t.Parallel()
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "ip", "nft", "nsenter")
	n := int(sites.Add(1))
	s := &site{t: t, bridge: fmt.Sprint("site", n), subnet: n % 32 * 8, backend: sandbox.Dir(t)}
	options.Host = s.address(1)
	s.tool(fmt.Sprintf("link add %s address 02:00:00:00:01:00 type bridge\naddress add %s/29 dev %[1]s\nlink set %[1]s up\n", s.bridge, options.Host), "ip", "-batch", "-")
	t.Cleanup(func() { s.tool("", "ip", "link", "delete", s.bridge) })
	s.etcd = etcdtest.Start(t, options)
	return s
}

// pair is a site of two nodes, of which only a can be the controller.
func pair(t *testing.T, flags ...string) (s *site, a, b *machine) {
	s = newSite(t, etcdtest.Options{})
	return s, s.node("a", testdriver.Config{}, flags...), s.node("b", testdriver.Config{Services: testdriver.NodeOnly})
}

func (s *site) address(host int) string { return fmt.Sprint("192.0.2.", s.subnet+host) }

func (s *site) tool(input string, command ...string) string {
	s.t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Env = strings.NewReader(input), append(os.Environ(), "ETCDCTL_API=3")
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

func (s *site) etcdctl(args ...string) string {
	s.t.Helper()
	sandbox.NeedPrograms(s.t, "etcdctl")
	command := []string{"etcdctl", "--dial-timeout=60s", "--command-timeout=60s", "--endpoints", s.etcd.Endpoints[0]}
	if s.etcd.CA != "" {
		command = append(command, "--cacert", s.etcd.CA, "--cert", s.etcd.Cert, "--key", s.etcd.Key)
	}
	return s.tool("", append(command, args...)...)
}

func (s *site) etcdFlags() []string {
	flags := []string{"--etcd", strings.Join(s.etcd.Endpoints, ",")}
	if s.etcd.CA != "" {
		flags = append(flags, "--etcd-ca", s.etcd.CA, "--etcd-cert", s.etcd.Cert, "--etcd-key", s.etcd.Key)
	} else {
		flags = append(flags, "--etcd-allow-http")
	}
	return flags
}

// machine returns one that is on, and runs nothing.
func (s *site) machine(name string) *machine {
	m := &machine{site: s, name: name, address: s.address(2 + len(s.machines)), host: harness.New(s.t)}
	m.api = client.New(m.host.Root)
	s.machines = append(s.machines, m)
	m.powerOn()
	s.t.Cleanup(func() {
		m.api.Close()
		m.powerOff()
	})
	return m
}

// node returns a machine that has a driver and is part of the cluster.
func (s *site) node(name string, config testdriver.Config, flags ...string) *machine {
	s.t.Helper()
	m := s.machine(name)
	m.flags = flags
	m.plug(config)
	m.join()
	m.awaitNode(name, testdriver.DefaultName)
	return m
}

// controller waits until the node that is asked knows of one.
func (s *site) controller(asked *machine) (leader *machine) {
	s.t.Helper()
	sandbox.Eventually(s.t, func() error {
		nodes, err := asked.api.Nodes().List(s.t.Context(), client.Query{})
		i := slices.IndexFunc(nodes.Items, func(node api.Node) bool { return node.Controller })
		if i < 0 {
			return errors.Join(errors.New("there is no controller"), err)
		}
		leader = s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.name == nodes.Items[i].Name })]
		return nil
	})
	return leader
}

// attached checks the nodes that the storage system has a volume attached to.
func (s *site) attached(handle string, want ...string) error {
	for _, volume := range s.storage.Volumes() {
		if volume.Handle == handle && slices.Equal(slices.Sorted(slices.Values(volume.Attached)), want) {
			return nil
		}
	}
	return fmt.Errorf("want %s attached to %q: %v", handle, want, s.storage.Volumes())
}

func (s *site) wantAttached(handle string, nodes ...string) {
	s.t.Helper()
	if err := s.attached(handle, nodes...); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) awaitAttached(handle string, nodes ...string) {
	s.t.Helper()
	sandbox.Eventually(s.t, func() error { return s.attached(handle, nodes...) })
}

// awaitNothingLeft waits until no attachment is left at the storage system or
// in the store, and no mount on the machines.
func (s *site) awaitNothingLeft(machines ...*machine) {
	s.t.Helper()
	sandbox.Eventually(s.t, func() error {
		for _, volume := range s.storage.Volumes() {
			if len(volume.Attached)+len(volume.Staged)+len(volume.Published) > 0 {
				return fmt.Errorf("left at the driver: %v", volume)
			}
		}
		for _, m := range machines {
			list, err := m.api.Attachments().List(s.t.Context(), client.Query{})
			if mounts := m.mounts(); err != nil || len(list.Items)+len(mounts) > 0 {
				return errors.Join(fmt.Errorf("left on node %s: %+v %q", m.name, list.Items, mounts), err)
			}
		}
		return nil
	})
}

// replaceEtcdData restarts etcd on what fill puts in place of its data.
func (s *site) replaceEtcdData(fill func(dir string)) {
	s.etcd.Kill()
	dir := s.etcd.Members[0].Dir
	if err := os.Rename(dir, filepath.Join(sandbox.Dir(s.t), "lost")); err != nil {
		s.t.Fatal(err)
	}
	fill(dir)
	s.etcd.Restart()
}

// volume makes a volume at the storage system, and returns the manifests of a
// persistent volume and a claim, all of one name. csi holds more of its fields.
func (s *site) volume(name, mode string, csi ...string) string {
	s.storage.AddVolume(name)
	return fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata: {name: %s}
spec:
  capacity: {storage: 1Mi}
  accessModes: [%s]
  csi: {%s}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {volumeName: %[1]s, storageClassName: "", accessModes: [%[2]s]}
`, name, mode, strings.Join(append(csi, "driver: "+testdriver.DefaultName, "volumeHandle: "+name), ", "))
}

const once = "ReadWriteOnce"

func class(reclaim string) string {
	return fmt.Sprintf("apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: csi}\nprovisioner: %s\nreclaimPolicy: %s\nvolumeBindingMode: WaitForFirstConsumer\n",
		testdriver.DefaultName, reclaim)
}

func claim(name, class string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s}\nspec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}\n",
		name, class)
}

// pod is a workload on the claim of its own name.
func pod(name, node string) string { return podOn(name, name, node) }

func podOn(claim, name, node string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  nodeName: %q
  volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}]
  containers: [{name: app, volumeMounts: [{name: data, mountPath: /data}]}]
`, name, node, claim)
}

// awaitAbsent waits until a node's lease has run out.
func (s *site) awaitAbsent(node string) {
	s.t.Helper()
	sandbox.Eventually(s.t, func() error {
		if key := s.etcdctl("get", "--keys-only", "/belay/present/"+node); key != "" {
			return fmt.Errorf("etcd still has %s", key)
		}
		return nil
	})
}
