package docker

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for leases to run out.
	_ = flag.Set("test.parallel", "12")
	harness.Main(m)
}

// host is a root whose belay serves the plugin, and a caller of that.
type host struct {
	*harness.Host
	t      *testing.T
	socket string
	flags  []string
	belay  *harness.Process
	// accept is sent as the header of that name.
	accept string
}

func newHost(t *testing.T, flags ...string) *host {
	h := &host{Host: harness.New(t), t: t, flags: flags}
	h.socket = filepath.Join(h.Dir, "plugins", "belay.sock")
	return h
}

func served(t *testing.T, flags ...string) *host {
	t.Parallel()
	h := newHost(t, flags...)
	h.serve()
	return h
}

func (h *host) serve(settings ...string) {
	h.t.Helper()
	h.belay = h.Serve(append(append(settings, "--docker", "--docker-socket", h.socket, "--audit", "1s"), h.flags...)...)
	h.belay.Await("serving Docker")
}

// withDriver gives the host the class csi.
func (h *host) withDriver() *testdriver.Driver {
	d := h.Driver(testdriver.Config{})
	h.Apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi}, reclaimPolicy: Retain, provisioner: " + testdriver.DefaultName + "}")
	return d
}

// claimPath makes a claim of a directory of the host.
func (h *host) claimPath(name, path string) {
	h.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %s}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, path))
}

type volume struct {
	Name, Mountpoint string
	Status           map[string]string
}

type answer struct {
	status          int
	Err, Mountpoint string
	Implements      []string
	Volume          volume
	Volumes         []volume
}

func (h *host) post(ctx context.Context, route, body string) (a answer, err error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", h.socket)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://plugin/"+route, strings.NewReader(body))
	if err != nil {
		return a, err
	}
	request.Header.Set("Accept", h.accept)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return a, err
	}
	defer response.Body.Close()
	a.status = response.StatusCode
	return a, json.NewDecoder(response.Body).Decode(&a)
}

// body takes an ID, or options as KEY=VALUE.
func body(name string, args ...string) string {
	request := struct {
		Name, ID string
		Opts     map[string]string
	}{Name: name, Opts: map[string]string{}}
	for _, arg := range args {
		if key, value, ok := strings.Cut(arg, "="); ok {
			request.Opts[key] = value
		} else {
			request.ID = arg
		}
	}
	encoded, _ := json.Marshal(request)
	return string(encoded)
}

// call also checks that a failure, and only a failure, has the status 500.
func (h *host) call(method, name string, args ...string) answer {
	h.t.Helper()
	a, err := h.post(h.t.Context(), "VolumeDriver."+method, body(name, args...))
	h.Must(err)
	if want := map[bool]int{true: http.StatusOK, false: http.StatusInternalServerError}[a.Err == ""]; a.status != want {
		h.t.Fatalf("%s %s: %+v", method, name, a)
	}
	return a
}

func (h *host) ok(method, name string, args ...string) answer {
	h.t.Helper()
	a := h.call(method, name, args...)
	if a.Err != "" {
		h.t.Fatalf("%s %s: %s", method, name, a.Err)
	}
	return a
}

func (a answer) wantErr(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(a.Err, part) {
			t.Fatalf("want an error with %q, got %+v", part, a)
		}
	}
}

// use creates a volume and mounts it.
func (h *host) use(name, id string, options ...string) string {
	h.t.Helper()
	h.ok("Create", name, options...)
	return h.ok("Mount", name, id).Mountpoint
}

// shell runs a script in a mount namespace of its own, and then stays there.
func (h *host) shell(script string, args ...string) *harness.Process {
	h.t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script + "; echo running; exec sleep 600", "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	return h.Launch(cmd)
}

// contain binds a path as a container does.
func (h *host) contain(path string) *harness.Process {
	h.t.Helper()
	p := h.shell(`mount --make-rslave /; mount --rbind "$1" "$2"; mount --make-rprivate "$2"`, path, sandbox.Dir(h.t))
	p.Await("running")
	return p
}

// workloadOf returns the workload that has a claim, unless that is being deleted.
func (h *host) workloadOf(name string) *api.Workload {
	h.t.Helper()
	for _, w := range harness.Get[api.Workload](h.Host, "workloads") {
		if len(w.Spec.Volumes) == 1 && w.Spec.Volumes[0].Claim == name && strings.HasPrefix(w.Name, "docker-") && w.Deleted.IsZero() {
			return &w
		}
	}
	return nil
}

func (h *host) wantKept(name string) {
	h.t.Helper()
	if w := h.workloadOf(name); w == nil || w.Status.State != api.StateReady || h.ok("Path", name).Mountpoint == "" {
		h.t.Fatalf("%s was released: %+v", name, w)
	}
}

func (h *host) awaitReleased(name string) {
	h.t.Helper()
	sandbox.Eventually(h.t, func() error {
		if w := h.workloadOf(name); w != nil {
			return fmt.Errorf("%s is still kept: %+v", name, w)
		}
		return nil
	})
}

// awaitSeen returns once belay has seen a container with the volume.
func (h *host) awaitSeen(name string) {
	h.t.Helper()
	seen := regexp.MustCompile(`"name":"` + name + `","id":"[^"]*","state":"bound"`)
	sandbox.Eventually(h.t, func() error {
		if mounts, _ := os.ReadFile(h.Root + "/docker-mounts.json"); !seen.Match(mounts) {
			return fmt.Errorf("no container of %s has been seen: %s", name, mounts)
		}
		return nil
	})
}

// outlastAudits returns once audits have released another volume, whose Unmount was lost.
func (h *host) outlastAudits() {
	h.t.Helper()
	container := h.contain(h.use("decoy", "nobody"))
	h.awaitSeen("decoy")
	container.Kill()
	h.awaitReleased("decoy")
}

func (h *host) awaitNothingLeft() {
	h.t.Helper()
	sandbox.Eventually(h.t, h.Leftovers)
}

func wantNoWrites(t *testing.T, path string) {
	t.Helper()
	if os.WriteFile(filepath.Join(path, "stray"), nil, 0o644) == nil || os.MkdirAll(filepath.Join(path, "a", "b"), 0o755) == nil {
		t.Fatalf("%s takes writes without its volume", path)
	}
}
