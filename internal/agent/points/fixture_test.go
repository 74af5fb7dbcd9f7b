package points

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	canary = "canary"
	marker = `{"source":{"driver":"example.com","handle":"vol-7","mountOptions":["password=hunter2"]}}`
)

var (
	volumeID = layout.VolumeID("example.com", "vol-7")
	staging  = layout.Point{Volume: volumeID}
	target   = layout.Point{Volume: volumeID, Target: layout.TargetID("default", "db", "data")}
	other    = layout.Point{Volume: layout.VolumeID("example.com", "vol-8"), Target: target.Target}
)

// fixture is a root with the points staging and target prepared.
type fixture struct {
	*Host
	testing.TB
	staging, target string
}

func setUp(tb testing.TB) *fixture { return setUpIn(tb, sandbox.Dir(tb)) }

func setUpIn(tb testing.TB, dir string) *fixture {
	tb.Helper()
	r, err := root.Lock(dir, true)
	must(tb, err)
	defer r.Unlock()
	must(tb, r.Prepare())
	f := &fixture{New(dir), tb, staging.Mount(r.Path), target.Mount(r.Path)}
	f.prepare(staging)
	f.prepare(target)
	return f
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (f *fixture) prepare(point layout.Point) string {
	f.Helper()
	must(f, f.Prepare(f.Context(), point, []byte(marker)))
	return point.Mount(f.root)
}

func (f *fixture) mkdir(path string) string {
	f.Helper()
	must(f, os.MkdirAll(path, 0o755))
	return path
}

func (f *fixture) write(path string) string {
	f.Helper()
	f.mkdir(filepath.Dir(path))
	must(f, os.WriteFile(path, []byte(canary), 0o600))
	return path
}

func (f *fixture) tmpfs(path string) string {
	f.Helper()
	must(f, unix.Mount("volume", f.mkdir(path), "tmpfs", 0, ""))
	return path
}

func (f *fixture) bind(from, to string) string {
	f.Helper()
	info, err := os.Stat(from)
	must(f, err)
	if info.IsDir() {
		f.mkdir(to)
	} else {
		must(f, os.WriteFile(to, nil, 0o600))
	}
	must(f, unix.Mount(from, to, "", unix.MS_BIND, ""))
	return to
}

func (f *fixture) unmount(path string) {
	f.Helper()
	must(f, unix.Unmount(path, 0))
}

func (f *fixture) makeReadOnly(path string) {
	f.Helper()
	must(f, unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
}

func (f *fixture) wantCanary(path string) {
	f.Helper()
	if data, err := os.ReadFile(path); string(data) != canary {
		f.Fatalf("%s holds %q, %v", path, data, err)
	}
}

func (f *fixture) wantGone(path string) {
	f.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		f.Fatalf("%s is still there: %v", path, err)
	}
}

func (f *fixture) wantMounts(path string, want int) {
	f.Helper()
	table, err := mounts.Read()
	must(f, err)
	if under := table.Under(path); len(under) != want {
		f.Fatalf("want %d mounts in %s, got %+v", want, path, under)
	}
}

func (f *fixture) wantBusy(err error, words ...string) {
	f.Helper()
	if err == nil || driver.CodeOf(err) != driver.Busy {
		f.Fatalf("want a Busy error, got %v", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			f.Fatalf("%q does not name %q", err, word)
		}
	}
}

func (f *fixture) finish(request node.FinishRequest, want node.Health) node.Sighting {
	f.Helper()
	request.Point = target
	sighting, err := f.Finish(f.Context(), request)
	return f.wantHealth(sighting, err, want)
}

func (f *fixture) probe(expect node.Expectation, want node.Health) node.Sighting {
	f.Helper()
	sighting, err := f.Probe(f.Context(), expect)
	return f.wantHealth(sighting, err, want)
}

func (f *fixture) wantHealth(sighting node.Sighting, err error, want node.Health) node.Sighting {
	f.Helper()
	if err != nil || sighting.Health != want || (sighting.Detail == "") != (want == node.Healthy) {
		f.Fatalf("want health %q, got %+v, %v", want, sighting, err)
	}
	return sighting
}

func (f *fixture) loosen(point layout.Point) []node.Filesystem {
	f.Helper()
	filesystems, err := f.UnmountExtras(f.Context(), point)
	must(f, err)
	return filesystems
}

func (f *fixture) clearPoint(point layout.Point) string {
	f.Helper()
	quarantined, err := f.Clear(f.Context(), point)
	must(f, err)
	f.wantGone(point.Dir(f.root))
	return quarantined
}

func (f *fixture) isFree(filesystems []node.Filesystem, staged bool) error {
	return f.CheckUnused(f.Context(), node.UnusedRequest{Volume: volumeID, Filesystems: filesystems, Staged: staged})
}

// start runs cat until the returned function is called.
func (f *fixture) start(configure func(*exec.Cmd)) (stop func()) {
	f.Helper()
	cmd := exec.Command("cat")
	configure(cmd)
	input, err := cmd.StdinPipe()
	must(f, err)
	must(f, cmd.Start())
	stop = func() {
		input.Close()
		_ = cmd.Wait()
	}
	f.Cleanup(stop)
	return stop
}

// privately gives a process a copy of the mounts that no unmount reaches.
func privately(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS} }

// asPeer gives a process a copy of the mounts that follows them.
func asPeer(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS} }

func withSubPaths(subPaths ...string) node.FinishRequest {
	return node.FinishRequest{Expectation: node.Expectation{Point: target, SubPaths: subPaths}}
}
