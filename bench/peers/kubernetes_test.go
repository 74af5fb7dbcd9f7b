//go:build system

package peers

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// nodeVar is the directory of test/rigs/kube-node, in a process that runs on its node.
const nodeVar = "BELAY_KUBE_NODE"

const (
	kubeletRoot = "/var/lib/kubelet"
	pods        = "/api/v1/namespaces/default/pods"
	claims      = "/api/v1/namespaces/default/persistentvolumeclaims"
	storage     = "/apis/storage.k8s.io/v1"
)

// kubelet's defaults for looking at its containers, and for reporting its
// status, which an attached volume waits for. The rig would shorten the second.
const relistPeriod, statusPeriod = time.Second, 10 * time.Second

func kubeNode(args ...string) *exec.Cmd {
	return exec.Command(harness.Module()+"/test/rigs/kube-node", args...)
}

func run(b *testing.B, cmd *exec.Cmd) string {
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// BenchmarkKubernetes is Request and Attach for a pod. It starts a cluster, and
// runs itself again on the node.
func BenchmarkKubernetes(b *testing.B) {
	if os.Getenv(nodeVar) != "" {
		b.Run("request", func(b *testing.B) { newKubernetes(b, "request", false).measure(size(12, 2), relistPeriod) })
		b.Run("attach", func(b *testing.B) { newKubernetes(b, "attach", true).measure(size(6, 1), statusPeriod) })
		return
	}
	sandbox.NeedRoot(b)
	if out, err := kubeNode("check").CombinedOutput(); err != nil {
		sandbox.Skip(b, string(out))
	}
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	dir := sandbox.Dir(b)
	b.Setenv("KUBE_NODE_STATUS", statusPeriod.String())
	run(b, kubeNode("up", dir))
	defer run(b, kubeNode("down", dir))
	results{About: []string{run(b, kubeNode("exec", dir, "kubelet", "--version"))}}.keep(b)
	again := kubeNode("exec", dir, self, "-test.run=^$", "-test.bench=Kubernetes", "-test.benchtime=1x", fmt.Sprint("-test.short=", testing.Short()))
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), nodeVar+"="+dir), os.Stdout, os.Stderr
	if err := again.Run(); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
}

// kubernetes speaks to the API server over a connection that stays open, as
// belay's client does. kubectl would add its own start to each time.
type kubernetes struct {
	*rig
	row      string
	attaches bool
	http     *http.Client
	token    string
}

func newKubernetes(b *testing.B, row string, attaches bool) *kubernetes {
	socket := filepath.Join(kubeletRoot, "plugins", row, "csi.sock")
	k := &kubernetes{rig: newRig(b, testdriver.Config{Name: row, Socket: socket, NoAttach: true}), row: row, attaches: attaches}
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(os.Getenv(nodeVar), name))
		k.Must(err)
		return content
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(read("cert.pem"))
	k.token = strings.TrimSpace(string(read("token")))
	k.http = &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true}}
	k.call(http.MethodPost, storage+"/csidrivers", `{metadata: {name: %s}, spec: {attachRequired: %t}}`, row, attaches)
	run(b, kubeNode("spawn", os.Getenv(nodeVar), row, "csi-node-driver-registrar", "--csi-address", socket,
		"--kubelet-registration-path", socket, "--plugin-registration-path", kubeletRoot+"/plugins_registry"))
	k.until(storage+"/csinodes/node", `"name":"`+row+`"`)
	return k
}

// call returns the answer or, of a watch, the first event.
func (k *kubernetes) call(method, path, format string, args ...any) string {
	request, err := http.NewRequest(method, "https://127.0.0.1:6443"+path, strings.NewReader(fmt.Sprintf(format, args...)))
	k.Must(err)
	request.Header.Set("Authorization", "Bearer "+k.token)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := k.http.Do(request)
	k.Must(err)
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		refusal, _ := io.ReadAll(response.Body) // the status says enough
		k.b.Fatalf("%s %s: %s: %s", method, path, response.Status, refusal)
	}
	var answer json.RawMessage
	k.Must(json.NewDecoder(response.Body).Decode(&answer))
	return string(answer)
}

func (k *kubernetes) until(path, part string) {
	sandbox.Eventually(k.b, func() error {
		if object := k.call(http.MethodGet, path, ""); !strings.Contains(object, part) {
			return fmt.Errorf("no %s in %s", part, object)
		}
		return nil
	})
}

// dally keeps the requests out of step with a timer of kubelet's.
func dally(period time.Duration) { time.Sleep(rand.N(period)) }

// measure gives each round a volume of its own, so that none waits for a detach.
func (k *kubernetes) measure(rounds int, period time.Duration) {
	workloads := k.provision(k.row, 1+rounds, 1)
	for _, w := range workloads {
		k.call(http.MethodPost, "/api/v1/persistentvolumes", `{metadata: {name: %[1]s}, spec: {capacity: {storage: 1Gi},
			accessModes: [ReadWriteOnce], claimRef: {namespace: default, name: %[1]s}, csi: {driver: %[2]s, volumeHandle: %[1]s}}}`, w.volumes[0], k.row)
		k.call(http.MethodPost, claims, `{metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], storageClassName: "",
			volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}}`, w.volumes[0])
	}
	for _, w := range workloads {
		k.until(claims+"/"+w.volumes[0], `"phase":"Bound"`)
	}
	k.cycle("", k, workloads[:1])
	for _, w := range workloads[1:] {
		dally(period)
		k.cycle(k.row+"-kubernetes", k, request{w})
	}
	k.finish()
}

// up takes one workload with one volume, and returns once its pod runs.
func (k *kubernetes) up(requests ...request) error {
	name, volume := requests[0][0].name, requests[0][0].volumes[0]
	k.call(http.MethodPost, pods, `{metadata: {name: %s}, spec: {nodeName: node, hostNetwork: true,
		volumes: [{name: data, persistentVolumeClaim: {claimName: %s}}], containers: [{name: c,
		image: "localhost/busybox:local", imagePullPolicy: Never, volumeMounts: [{name: data, mountPath: /data}]}]}}`, name, volume)
	if k.attaches {
		// This stands in for the external attacher, and takes less time than that could.
		attachment := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(volume+k.row+"node")))
		k.call(http.MethodGet, storage+"/volumeattachments?watch=true&fieldSelector=metadata.name="+attachment, "")
		k.call(http.MethodPatch, storage+"/volumeattachments/"+attachment+"/status", `{"status": {"attached": true}}`)
	}
	k.await(testdriver.Publish, requests) // asking sooner would load the API server
	k.until(pods+"/"+name, `"phase":"Running"`)
	dally(relistPeriod)
	return nil
}

func (k *kubernetes) down(requests ...request) error {
	k.call(http.MethodDelete, pods+"/"+requests[0][0].name+"?gracePeriodSeconds=0", "")
	return nil
}
