package recovery

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/store/local/bolt"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// bootVar names a file that stands in for the kernel's boot ID.
const bootVar = "BELAY_TEST_BOOT_ID"

func TestMain(m *testing.M) {
	if file := os.Getenv(bootVar); file != "" {
		err := unix.Mount(file, "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, "")
		if err == nil {
			err = syscall.Exec(harness.Binary(), os.Args, os.Environ())
		}
		panic(err)
	}
	// Many of these tests spend their time waiting for one of belay's timers.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	harness.Main(m)
}

// rig is a host in memory, where a sync costs nothing, and a client of its `serve`.
type rig struct {
	*harness.Host
	t      *testing.T
	ctx    context.Context
	api    *client.Client
	driver *testdriver.Driver
	server *harness.Process
	// boot, once set, is the boot ID that `serve` sees.
	boot string
}

func newRig(t *testing.T) *rig {
	h := harness.New(t)
	h.Must(unix.Mount("rig", h.Dir, "tmpfs", 0, "mode=755"))
	return rigOn(t, h)
}

func rigOn(t *testing.T, h *harness.Host) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	r := &rig{Host: h, t: t, ctx: ctx, api: client.New(h.Root)}
	t.Cleanup(func() {
		cancel()
		r.api.Close()
		if r.server != nil {
			r.server.Kill()
		}
		_ = unix.Unmount(h.Dir, unix.MNT_DETACH) // only to keep the mount table short
	})
	return r
}

// withDriver returns a served rig that has a CSI driver.
func withDriver(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t)
	r.startDriver()
	r.serve()
	return r
}

func (r *rig) startDriver() {
	r.driver = r.Driver(testdriver.Config{Backend: filepath.Join(r.Dir, "backend")})
}

func (r *rig) serve(settingsAndFlags ...string) {
	r.t.Helper()
	if r.boot == "" {
		r.server = r.Serve(settingsAndFlags...)
		return
	}
	cmd := r.Command(append([]string{bootVar + "=" + r.Write("boot_id", r.boot), "serve"}, settingsAndFlags...)...)
	// The root is shared, so the new namespace keeps in step with the test's.
	cmd.Path, cmd.SysProcAttr = "/proc/self/exe", &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	r.server = r.Launch(cmd)
	r.server.Await("serving")
}

// dropMounts does to the root's mounts what a power cut does.
func (r *rig) dropMounts() {
	for _, m := range slices.Backward(r.Mounts()) {
		r.Must(unix.Unmount(m.Path, unix.MNT_DETACH))
	}
}

func (r *rig) reboot() {
	r.server.Kill()
	r.dropMounts()
	r.boot = rand.Text()
}

func (r *rig) file(names ...string) string {
	return filepath.Join(append([]string{r.Root}, names...)...)
}

func (r *rig) glob(pattern string) []string {
	found, err := filepath.Glob(r.file(pattern))
	r.Must(err)
	return found
}

func (r *rig) read(path string) string {
	r.t.Helper()
	data, err := os.ReadFile(path)
	r.Must(err)
	return string(data)
}

// class has reclaim policy Delete, so that a test can end with nothing at all.
func class(driver string) string {
	return `---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: test}, provisioner: ` + driver + `, reclaimPolicy: Delete}
`
}

func claim(name, class string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
 spec: {storageClassName: %q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}
`, name, class)
}

func pod(name string, volumes ...string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [%s]}}\n", name, strings.Join(volumes, ", "))
}

func data(claim string) string {
	return "{name: data, persistentVolumeClaim: {claimName: " + claim + "}}"
}

const (
	scratch = "{name: scratch, emptyDir: {}}"
	memory  = "{name: memory, emptyDir: {medium: Memory}}"
	keys    = "{name: keys, secret: {secretName: keys}}"
	secret  = "---\n{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {password: swordfish}}\n"
)

// onCSI declares a workload, and a claim of the same name from the test driver.
func onCSI(name string, more ...string) string {
	return class(testdriver.DefaultName) + claim(name, "test") + pod(name, append(more, data(name))...)
}

func workloadRef(name string) api.Ref {
	return api.Ref{Kind: api.KindWorkload, Namespace: api.DefaultNamespace, Name: name}
}

func claimRef(name string) api.Ref {
	return api.Ref{Kind: api.KindClaim, Namespace: api.DefaultNamespace, Name: name}
}

// up and down are apply and delete through the API, which fails once `serve` is dead.
func (r *rig) up(text string) error {
	set, err := manifest.Parse("test", []byte(text), "")
	if err == nil {
		_, err = r.api.Apply(r.ctx, set.Objects, client.ApplyOptions{})
	}
	if err != nil {
		return err
	}
	return r.ready(set.Objects.Refs()...)
}

func (r *rig) ready(refs ...api.Ref) error {
	var last api.Progress
	if err := r.api.WaitReady(r.ctx, refs, func(p api.Progress) { last = p }); err != nil {
		return fmt.Errorf("%w; waiting for %#v", err, last.Pending)
	}
	return nil
}

func (r *rig) down(refs ...api.Ref) error {
	if _, err := r.api.Delete(r.ctx, refs...); err != nil {
		return err
	}
	return r.gone(refs...)
}

func (r *rig) gone(refs ...api.Ref) error {
	var last api.Progress
	if err := r.api.WaitGone(r.ctx, refs, func(p api.Progress) { last = p }); err != nil {
		return fmt.Errorf("%w; waiting for %#v", err, last.Pending)
	}
	return nil
}

// deleteWhileDown marks objects in the store of a belay that is not running, as
// another node would, and says which were there.
func (r *rig) deleteWhileDown(refs ...api.Ref) []api.Change {
	r.t.Helper()
	s, _, err := bolt.Open(r.file(layout.Store), false)
	r.Must(err)
	notes := status.NewBoard(slog.New(slog.DiscardHandler), func(string) {})
	changes, err := apiserver.New(apiserver.Config{Store: s, Notes: notes}).Delete(r.ctx, refs...)
	r.Must(errors.Join(err, s.Close()))
	return changes
}

// canary is a file in a mount that was handed out.
type canary struct {
	workload, volume, dir, text string
	mount                       uint64
}

// plant puts a canary in each of a workload's volumes. A secret is its own.
func (r *rig) plant(workload string) ([]canary, error) {
	list, err := r.api.Workloads().List(r.ctx, client.Query{Name: workload})
	if err != nil {
		return nil, err
	}
	var planted []canary
	for _, volume := range list.Items[0].Status.Volumes {
		c := canary{workload: workload, volume: volume.Name, dir: volume.Path, text: "swordfish"}
		if c.mount, err = harness.MountID(c.dir); err == nil && c.volume != "keys" {
			c.text = rand.Text()
			err = os.WriteFile(filepath.Join(c.dir, "password"), []byte(c.text), 0o644)
		}
		if err != nil {
			return nil, err
		}
		planted = append(planted, c)
	}
	return planted, nil
}

// live applies a manifest, and plants canaries in one of its workloads.
func (r *rig) live(workload, text string) []canary {
	r.t.Helper()
	r.Must(r.up(text))
	planted, err := r.plant(workload)
	r.Must(err)
	return planted
}

func only(volume string, canaries []canary) []canary {
	return slices.DeleteFunc(slices.Clone(canaries), func(c canary) bool { return c.volume != volume })
}

// wantUntouched asks belay nothing: the very same mounts must still be there.
func (r *rig) wantUntouched(canaries []canary) {
	r.t.Helper()
	for _, c := range canaries {
		if id, err := harness.MountID(c.dir); err != nil || id != c.mount {
			r.t.Fatalf("volume %s of %s was unmounted (%v)", c.volume, c.workload, err)
		}
		r.WantFile(filepath.Join(c.dir, "password"), c.text)
	}
}

// wantHandedOut waits until belay hands out mounts that hold the canaries.
func (r *rig) wantHandedOut(canaries []canary) {
	r.t.Helper()
	for _, c := range canaries {
		r.Must(r.ready(workloadRef(c.workload)))
		volume, err := r.api.Path(r.ctx, workloadRef(c.workload), c.volume)
		r.Must(err)
		_, err = harness.MountID(volume.Path)
		r.Must(err)
		r.WantFile(filepath.Join(volume.Path, "password"), c.text)
	}
}

func (r *rig) wantKept(canaries []canary) {
	r.t.Helper()
	r.wantHandedOut(canaries)
	r.wantUntouched(canaries)
}

func (r *rig) wantNoCalls(methods ...testdriver.Method) {
	r.t.Helper()
	if calls := r.driver.Calls(methods...); len(calls) > 0 {
		r.t.Fatalf("the driver was called: %v", calls)
	}
}

func (r *rig) wantNoTeardown() {
	r.t.Helper()
	r.wantNoCalls(testdriver.Unpublish, testdriver.Unstage, testdriver.Detach, testdriver.Delete)
}

// finish deletes workloads, and wants nothing left of any.
func (r *rig) finish(workloads ...string) {
	r.t.Helper()
	for _, name := range workloads {
		r.Must(r.down(workloadRef(name)))
	}
	sandbox.Eventually(r.t, r.Leftovers)
	if strays := r.glob(layout.Quarantine + "/*"); len(strays) > 0 {
		r.t.Fatalf("quarantined: %v", strays)
	}
}

// awaitReport waits until the workloads and the warnings, as JSON, have each part.
func (r *rig) awaitReport(parts ...string) {
	r.t.Helper()
	sandbox.Eventually(r.t, func() error {
		list, err := r.api.Workloads().List(r.ctx, client.Query{})
		r.Must(err)
		text, err := json.Marshal(list)
		for _, part := range parts {
			if !strings.Contains(string(text), part) {
				return fmt.Errorf("want %q in %s", part, text)
			}
		}
		return err
	})
}

// settle returns once belay has taken another workload up and down, and so has
// had its chance to do what it must not.
func (r *rig) settle() {
	r.t.Helper()
	r.Must(r.up(pod("passer", scratch)))
	r.Must(r.down(workloadRef("passer")))
}
