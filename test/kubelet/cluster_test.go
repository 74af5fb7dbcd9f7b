//go:build system

package kubelet

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
	tt "github.com/belay-storage/belay/test/treetest"
)

const (
	root   = "/var/lib/kubelet"
	canary = "somebody's only copy"
)

func try(stdin string, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := try("", name, args...)
	tt.Must(t, err)
	return out
}

func create(t *testing.T, format string, args ...any) {
	t.Helper()
	_, err := try(fmt.Sprintf(format, args...), "kubectl", "create", "--validate=false", "-f", "-")
	tt.Must(t, err)
}

func stopKubelet(t *testing.T) {
	t.Helper()
	run(t, rig().Path, "kill", nodeDir(), "kubelet")
	t.Cleanup(func() { startKubelet(t) })
}

func startKubelet(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(nodeDir() + "/pid/kubelet"); err == nil {
		return
	}
	const renewed = "jsonpath={.spec.renewTime}"
	before := run(t, "kubectl", "get", "lease", "-n", "kube-node-lease", "node", "-o", renewed)
	tt.Must(t, rig("start", nodeDir(), "kubelet").Run())
	sandbox.Eventually(t, func() error {
		if run(t, "kubectl", "get", "lease", "-n", "kube-node-lease", "node", "-o", renewed) == before {
			return errors.New("kubelet has not come back")
		}
		return nil
	})
}

// driver is the test driver, registered with kubelet.
type driver struct {
	*testdriver.Driver
	// attaches is what Kubernetes is told. The test answers the VolumeAttachments.
	attaches bool
}

func startDriver(t *testing.T, name string, attaches bool) *driver {
	// Only the registration leads to this path.
	socket := root + "/plugins/of-" + name + "/node.sock"
	tt.Must(t, os.MkdirAll(filepath.Dir(socket), 0o755))
	d := testdriver.Start(t, testdriver.Config{Name: name, Socket: socket, NoAttach: true, AllowViolations: true})
	t.Cleanup(func() {
		for _, call := range d.Violations() {
			// CSI has no way for two callers to take turns, and ABORTED is its answer to that.
			if call.Code != codes.Aborted {
				t.Error(call)
			}
		}
	})
	create(t, "{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: %s}, spec: {attachRequired: %t}}", name, attaches)
	tt.Must(t, rig("spawn", nodeDir(), name, "csi-node-driver-registrar", "--csi-address", socket,
		"--kubelet-registration-path", socket, "--plugin-registration-path", root+"/plugins_registry").Run())
	sandbox.Eventually(t, func() error {
		if out, err := try("", "kubectl", "get", "csinode", "node", "-o", "yaml"); !strings.Contains(out, name) {
			return errors.Join(fmt.Errorf("%s is not registered", name), err)
		}
		return nil
	})
	return &driver{d, attaches}
}

// volume is a PersistentVolume and a claim of the same name.
type volume struct {
	driver       *driver
	name, handle string
	block        bool
}

const claimed = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  volumeMode: %[2]s, claimRef: {namespace: default, name: %[1]s}, %[3]s}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], storageClassName: "",
  volumeMode: %[2]s, volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}}`

// newVolume makes a directory or a raw device that holds the canary.
func (d *driver) newVolume(t *testing.T, name string, block bool) volume {
	t.Helper()
	v, mode := volume{driver: d, name: name, handle: testdriver.HandleFor(name), block: block}, "Filesystem"
	if block {
		conn, err := grpc.NewClient("unix://"+d.Config.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		tt.Must(t, err)
		defer conn.Close()
		_, err = csi.NewControllerClient(conn).CreateVolume(t.Context(), &csi.CreateVolumeRequest{Name: name, VolumeCapabilities: []*csi.VolumeCapability{{
			AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		}}})
		tt.Must(t, err)
		mode = "Block"
	} else {
		tt.Must(t, os.Mkdir(d.AddVolume(v.handle)+"/sub", 0o755))
	}
	file, err := os.OpenFile(v.canary(), os.O_WRONLY|os.O_CREATE, 0o644)
	tt.Must(t, err)
	_, err = file.WriteString(canary)
	tt.Must(t, errors.Join(err, file.Close()))
	create(t, claimed, name, mode, fmt.Sprintf("csi: {driver: %s, volumeHandle: %q}", d.Config.Name, v.handle))
	return v
}

func (v volume) canary() string {
	if v.block {
		return v.driver.VolumeDir(v.handle)
	}
	return v.driver.VolumeDir(v.handle) + "/sub/canary"
}

func (v volume) staging() string {
	if v.block {
		return root + "/plugins/kubernetes.io/csi/volumeDevices/staging/" + v.name
	}
	return fmt.Sprintf("%s/plugins/kubernetes.io/csi/%s/%x/globalmount", root, v.driver.Config.Name, sha256.Sum256([]byte(v.handle)))
}

func (v volume) attachment() string {
	return fmt.Sprintf("volumeattachment/csi-%x", sha256.Sum256([]byte(v.handle+v.driver.Config.Name+"node")))
}

func (v volume) answerAttachment(t *testing.T) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		_, err := try("", "kubectl", "patch", v.attachment(), "--subresource=status", "--type=merge", "-p", `{"status": {"attached": true}}`)
		return err
	})
}

// released checks that the driver was told of the teardown, and that the data is whole.
func (v volume) released(t *testing.T) {
	t.Helper()
	intact(t, v.canary())
	gone(t, v.staging())
	for _, state := range v.driver.Volumes() {
		if state.Handle == v.handle && len(state.Staged)+len(state.Published) > 0 {
			t.Errorf("the driver still has %s", state)
		}
	}
}

func intact(t *testing.T, path string) {
	t.Helper()
	if data, err := os.ReadFile(path); !bytes.HasPrefix(data, []byte(canary)) {
		t.Errorf("the canary in %s is lost (%v)", path, err)
	}
}

func gone(t *testing.T, path string) {
	t.Helper()
	if _, _, err := mounts.At(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s is still there (%v)", path, err)
	}
}

type pod struct{ name, dir string }

// podSpec mounts a volume at /NAME and its subPath at /NAME-sub, or a raw one at
// /dev/NAME. Every pod has a scratch directory on disk, and one in memory.
func podSpec(name, script string, volumes ...volume) string {
	var sources, paths, devices string
	for _, v := range volumes {
		sources += fmt.Sprintf(", {name: %[1]s, persistentVolumeClaim: {claimName: %[1]s}}", v.name)
		if v.block {
			devices += fmt.Sprintf("{name: %[1]s, devicePath: /dev/%[1]s},", v.name)
		} else {
			paths += fmt.Sprintf(", {name: %[1]s, mountPath: /%[1]s}, {name: %[1]s, mountPath: /%[1]s-sub, subPath: sub}", v.name)
		}
	}
	return fmt.Sprintf(`
{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: node, hostNetwork: true, terminationGracePeriodSeconds: 1,
  volumes: [{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}} %s],
  containers: [{name: c, image: "localhost/busybox:local", imagePullPolicy: Never, command: [sh, -c, %q], volumeDevices: [%s],
    volumeMounts: [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory} %s]}]}}`,
		name, sources, script+"\ntouch /disk/started; trap exit TERM; sleep 9999 & wait", devices, paths)
}

// startPod returns once the pod has found the canary in each of its volumes.
func startPod(t *testing.T, name string, volumes ...volume) pod {
	t.Helper()
	script := "set -e"
	for _, v := range volumes {
		switch {
		case v.block:
			script += "; head -c 20 /dev/" + v.name + " | grep only"
		case v.driver != nil:
			script += "; grep only /" + v.name + "-sub/canary"
		}
	}
	create(t, "%s", podSpec(name, script, volumes...))
	for _, v := range volumes {
		if v.driver != nil && v.driver.attaches {
			v.answerAttachment(t)
		}
	}
	p := pod{name, root + "/pods/" + run(t, "kubectl", "get", "pod", name, "-o", "jsonpath={.metadata.uid}")}
	sandbox.Eventually(t, func() error {
		_, err := os.Stat(p.scratch() + "/started")
		return err
	})
	return p
}

func (p pod) scratch() string { return p.dir + "/volumes/kubernetes.io~empty-dir/disk" }

func (p pod) target(v volume) string {
	return p.dir + "/volumes/kubernetes.io~csi/" + v.name + "/mount"
}

func (p pod) forceDelete(t *testing.T) {
	t.Helper()
	run(t, "kubectl", "delete", "pod", p.name, "--force", "--grace-period=0")
}

// killContainers does what a stopped kubelet cannot.
func (p pod) killContainers(t *testing.T) {
	t.Helper()
	ids := run(t, "ctr", "-n", "k8s.io", "containers", "list", "-q", `labels."io.kubernetes.pod.name"==`+p.name)
	for id := range strings.FieldsSeq(ids) {
		run(t, "ctr", "-n", "k8s.io", "tasks", "kill", "--all", "--signal=KILL", id)
	}
	p.awaitContainersGone(t)
}

func (p pod) awaitContainersGone(t *testing.T) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		scan, err := mounts.ScanNamespaces(t.Context())
		tt.Must(t, err)
		for _, ns := range scan.Namespaces {
			for _, m := range ns.Mounts {
				if strings.Contains(m.Root, filepath.Base(p.dir)) && !ns.Self {
					return fmt.Errorf("%v still has %s", ns.Processes, m.Root)
				}
			}
		}
		return nil
	})
}
