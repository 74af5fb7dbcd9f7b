package kubelet

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"KUBECONFIG", "KUBERNETES_SERVICE_HOST"} {
		os.Unsetenv(name)
	}
	tt.Main(m)
}

// fakeCluster is an API server that gives one pod to a page.
type fakeCluster struct {
	kubeconfig string

	mu      sync.Mutex
	objects map[string]string
	pods    []string
	// intercept may answer a request in its place.
	intercept func(http.ResponseWriter, *http.Request) bool
}

func newFakeCluster(t *testing.T, nodeUID string) *fakeCluster {
	c := &fakeCluster{kubeconfig: sandbox.Dir(t) + "/kubeconfig", objects: map[string]string{
		"/api/v1/nodes/node":                          fmt.Sprintf("{metadata: {name: node, uid: %s}, status: {nodeInfo: {bootID: %q}}}", nodeUID, Kubelet{}.machine().BootID),
		volumesPath:                                   "{kind: PersistentVolumeList}",
		storagePath + "/volumeattachments":            "{kind: VolumeAttachmentList}",
		storagePath + "/csidrivers/" + testDriverName: "{spec: {attachRequired: false}}",
	}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if r.Method != http.MethodGet || r.Header.Get("Authorization") != "Bearer secret" {
			t.Errorf("got %s %s as %q", r.Method, r.URL, r.Header.Get("Authorization"))
		}
		if c.intercept == nil || !c.intercept(w, r) {
			c.answer(t, w, r)
		}
	}))
	t.Cleanup(server.Close)
	ca, _ := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	write(t, c.kubeconfig, kubeconfigOf(fmt.Sprintf("server: %q, certificate-authority-data: %s", server.URL, ca), "token: secret"))
	return c
}

func kubeconfigOf(cluster, user string) string {
	return fmt.Sprintf(`{current-context: b, contexts: [{name: a}, {name: b, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {%s}}], users: [{name: u, user: {%s}}]}`, cluster, user)
}

func (c *fakeCluster) answer(t *testing.T, w http.ResponseWriter, r *http.Request) {
	text, found := c.objects[r.URL.Path]
	if query := r.URL.Query(); r.URL.Path == "/api/v1/pods" {
		if query.Has("resourceVersion") || query.Get("fieldSelector") != "spec.nodeName=node" {
			t.Errorf("the pods were asked for with %s", r.URL.RawQuery)
		}
		text, found = "{kind: PodList}", true
		if i, _ := strconv.Atoi(query.Get("continue")); i < len(c.pods) {
			text = fmt.Sprintf(`{kind: PodList, metadata: {continue: "%d"}, items: [%s]}`, i+1, c.pods[i])
		}
	}
	if !found {
		refuse(w, http.StatusNotFound)
		return
	}
	body, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Error(err)
	}
	_, _ = w.Write(body)
}

func refuse(w http.ResponseWriter, code int) { http.Error(w, `{"kind": "Status"}`, code) }

// addPod makes a pod that wants the volume "pv". A request's handler may call it.
func (c *fakeCluster) addPod(uid string) {
	c.pods = append(c.pods, fmt.Sprintf("{metadata: {namespace: ns, name: db, uid: %q}, spec: {volumes: [{persistentVolumeClaim: {claimName: claim}}]}}", uid))
	c.objects["/api/v1/namespaces/ns/persistentvolumeclaims/claim"] = "{spec: {volumeName: pv}}"
	c.addVolume("2000")
}

func (c *fakeCluster) addVolume(year string) {
	pv := fmt.Sprintf(`{metadata: {creationTimestamp: "%s-01-01T00:00:00Z"}, spec: {csi: {driver: %s, volumeHandle: data}}}`, year, testDriverName)
	c.objects[volumesPath+"/pv"], c.objects[volumesPath] = pv, "{kind: PersistentVolumeList, items: ["+pv+"]}"
}

const testDriverName = testdriver.DefaultName

// fakeNode is the root of a stopped kubelet, with an orphan that has published a volume.
type fakeNode struct {
	*fakeCluster
	t                          *testing.T
	driver                     *testdriver.Driver
	root, pod, target, staging string
}

func newFakeNode(t *testing.T) *fakeNode {
	n := &fakeNode{fakeCluster: newFakeCluster(t, "first"), t: t, root: sandbox.Dir(t)}
	tt.Tmpfs(t, n.root)
	t.Cleanup(func() { tt.Must(t, unix.Unmount(n.root, unix.MNT_DETACH)) })
	n.pod = n.root + "/pods/" + orphanUID
	n.target = n.pod + "/volumes/" + csiPlugin + "/pv/mount"
	n.staging = n.root + "/plugins/kubernetes.io/csi/" + testDriverName + "/" + digest("data") + "/globalmount"
	tt.Make(t, n.staging+"/", n.pod+"/etc-hosts", n.root+"/plugins/"+testDriverName+"/")
	for _, path := range []string{n.target, n.staging} {
		write(t, beside(path), `{"driverName": "`+testDriverName+`", "volumeHandle": "data"}`)
	}
	n.driver = testdriver.Start(t, testdriver.Config{NoAttach: true, Socket: n.root + "/plugins/" + testDriverName + "/csi.sock"})
	tt.Make(t, n.driver.AddVolume("data")+"/canary")
	t.Cleanup(func() { tt.Intact(t, n.driver.VolumeDir("data")+"/canary") })

	conn, err := dialGRPC(n.driver.Config.Socket)
	tt.Must(t, err)
	defer conn.Close()
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	node := csi.NewNodeClient(conn)
	_, err = node.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{VolumeId: "data", StagingTargetPath: n.staging, VolumeCapability: capability})
	tt.Must(t, err)
	_, err = node.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{VolumeId: "data", StagingTargetPath: n.staging, TargetPath: n.target, VolumeCapability: capability})
	tt.Must(t, err)
	return n
}

func beside(point string) string { return filepath.Dir(point) + "/" + metadataName }

func write(t *testing.T, path, text string) {
	t.Helper()
	tt.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	tt.Must(t, os.WriteFile(path, []byte(text), 0o700))
}

type report []finding.Finding

func (n *fakeNode) examine(o Options) report {
	n.t.Helper()
	o.Root, o.Node, o.Kubeconfig = n.root, "node", n.kubeconfig
	found, err := Examine(n.t.Context(), o)
	tt.Must(n.t, err)
	return found
}

func (n *fakeNode) fix() report { n.t.Helper(); return n.examine(Options{Fix: true}) }

// want checks that there is a finding of that code, repaired unless a reason is given.
func (r report) want(t *testing.T, code, reason string) finding.Finding {
	t.Helper()
	for _, f := range r {
		if f.Code == code && f.Repaired == (reason == "") && strings.Contains(f.Unrepaired+f.Message, reason) {
			return f
		}
	}
	t.Fatalf("want %s with %q, got %+v", code, reason, r)
	return finding.Finding{}
}

func (n *fakeNode) wantUntouched() {
	n.t.Helper()
	tt.Intact(n.t, n.target+"/canary", n.staging+"/canary", n.pod+"/etc-hosts")
}

func (n *fakeNode) wantClear() {
	n.t.Helper()
	for _, dir := range []string{n.pod, filepath.Dir(n.staging)} {
		if _, err := os.Lstat(dir); !os.IsNotExist(err) {
			n.t.Errorf("%s is still there (%v)", dir, err)
		}
	}
}

func (n *fakeNode) quarantined() (paths []string) {
	paths, _ = filepath.Glob(n.root + "/" + quarantineName + "/*/files")
	return paths
}
