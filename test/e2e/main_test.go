package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { harness.Main(m) }

type host = harness.Host

// The functions that follow write one YAML document each, from fields in flow
// style. Documents are joined with +.

func object(version, kind, name, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", version, kind, name, fields)
}

func pod(name, spec string) string { return object("v1", "Pod", name, "spec: {"+spec+"}") }
func claim(name, spec string) string {
	return object("v1", "PersistentVolumeClaim", name, "spec: {"+spec+"}")
}
func pv(name, spec string) string {
	return object("v1", "PersistentVolume", name, "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], "+spec+"}")
}

func secret(name, values string) string {
	return object("v1", "Secret", name, "stringData: {"+values+"}")
}

// class is the test driver's class, which is named csi.
func class(fields string) string {
	return object("storage.k8s.io/v1", "StorageClass", "csi", "provisioner: "+testdriver.DefaultName+", "+fields)
}

func settings(spec string) string {
	return object("storage.k8s.io/v1", "CSIDriver", testdriver.DefaultName, "spec: {"+spec+"}")
}

// podWith is a workload with one volume, which is named v.
func podWith(name, source string) string { return pod(name, "volumes: [{name: v, "+source+"}]") }

func user(name, claim string) string {
	return podWith(name, "persistentVolumeClaim: {claimName: "+claim+"}")
}

// app is a workload on a claim of the class csi, both of that name.
func app(name string) string { return claim(name, "storageClassName: csi") + user(name, name) }

// boundTo is a workload on a claim of that volume, all three of one name.
func boundTo(name string) string {
	return claim(name, `storageClassName: "", volumeName: `+name) + user(name, name)
}

// applying starts an apply, and returns once it has said what it waits for.
func applying(h *host, manifest string, says ...string) *harness.Process {
	p := h.Feed(manifest, "apply", "-f", "-")
	p.Await(says...)
	return p
}

const canaryText = "the only copy"

func plant(h *host, dir string) string { return h.Write(filepath.Join(dir, "canary"), canaryText) }

func wantCanary(t *testing.T, dir string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "canary")); string(got) != canaryText {
		t.Fatalf("the canary in %s is %q: %v", dir, got, err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Fatalf("%s should not exist: %v", path, err)
	}
}

func wantReadOnly(t *testing.T, dir string) {
	t.Helper()
	equal(t, "making a directory in "+dir, unix.Mkdir(filepath.Join(dir, "new"), 0o700), error(unix.EROFS))
}

func mountAt(t *testing.T, path string) mounts.Mount {
	t.Helper()
	m, isRoot, err := mounts.At(path)
	if err != nil || !isRoot {
		t.Fatalf("nothing is mounted at %s: %v", path, err)
	}
	return m
}

func bind(h *host, from, to string) {
	h.Must(os.MkdirAll(from, 0o755))
	h.Must(os.MkdirAll(to, 0o755))
	h.Must(unix.Mount(from, to, "", unix.MS_BIND, ""))
}

func mountTmpfs(h *host, path string) string {
	h.Must(os.MkdirAll(path, 0o755))
	h.Must(unix.Mount("tmpfs", path, "tmpfs", 0, ""))
	return path
}

// filesWith returns the files beneath dir that hold a text, outside of mounts.
func filesWith(h *host, dir, text string) []string {
	var found []string
	mounted := h.Mounts()
	h.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if slices.ContainsFunc(mounted, func(m mounts.Mount) bool { return m.Path == path }) {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), text) {
				found = append(found, strings.TrimPrefix(path, dir+"/"))
			}
		}
		return nil // serve may have removed it since it was listed
	}))
	return found
}

// methods lists the calls that have succeeded, by their first success. A new
// process knows nothing for certain, and may repeat one.
func methods(d *testdriver.Driver) (done []testdriver.Method) {
	for _, call := range d.Calls() {
		if call.OK() && !slices.Contains(done, call.Method) {
			done = append(done, call.Method)
		}
	}
	return done
}

func awaitCalls(t *testing.T, d *testdriver.Driver, method testdriver.Method, n int) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if calls := d.Calls(method); len(calls) < n {
			return fmt.Errorf("want %d calls of %s, have %v", n, method, calls)
		}
		return nil
	})
}

// eachWay is BothWays for each case of a table.
func eachWay[T any](t *testing.T, cases map[string]T, story func(*testing.T, *host, T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			harness.BothWays(t, func(t *testing.T, h *host) { story(t, h, c) })
		})
	}
}
