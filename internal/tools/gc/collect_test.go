package gc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/journal"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

const day = 24 * time.Hour

// later is the collector's clock. It is so far ahead that every ctime is old.
func later() time.Time { return time.Now().Add(30 * day) }

// age sets the mtime of everything in a tree, by that clock.
func age(t *testing.T, root string, by time.Duration) {
	t.Helper()
	then := unix.NsecToTimeval(later().Add(-by).UnixNano())
	tt.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, unix.Lutimes(path, []unix.Timeval{then, then}))
	}))
}

// enterExpired makes a tree in which all of "dir" is a week old.
func enterExpired(t *testing.T, paths ...string) string {
	t.Helper()
	dir := tt.Enter(t, paths...)
	age(t, "dir", 7*day)
	return dir
}

type outcomes map[string]Outcome

// collect runs c on "dir", by default with an expiry of one day, and checks what it reports.
func collect(t *testing.T, c *Collector, want outcomes, wantReasons reasons) Report {
	t.Helper()
	c.Dir = "dir"
	if c.OlderThan == 0 {
		c.OlderThan, c.now = day, later
	}
	report, err := c.Run(t.Context())
	tt.Must(t, err)
	got := outcomes{}
	var kept []Kept
	for _, s := range report.Sandboxes {
		got[strings.TrimPrefix(s.Path, "dir/")] = s.Outcome
		kept = append(kept, s.Kept...)
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %+v, want %v", report.Sandboxes, want)
	}
	wantKept(t, kept, wantReasons)
	return report
}

func TestCollectsByTheNewestMtime(t *testing.T) {
	enterExpired(t, "dir/old/a/file", "dir/written/a/b/file", "dir/file", "dir/cache-1/file", "dir/lost+found/", "outside/canary")
	tt.Must(t, os.Symlink("../outside", "dir/link"))
	age(t, "dir/link", 7*day)
	age(t, "dir/written/a/b/file", time.Hour)
	want := outcomes{"old": Removed, "file": Removed, "link": Removed, "written": Recent, "cache-1": Excluded, "lost+found": Excluded}

	foreseen := collect(t, &Collector{Keep: []string{"x", "cache-*"}, DryRun: true}, want, nil)
	tt.Intact(t, "dir/old/a/file", "dir/file")
	report := collect(t, &Collector{Keep: []string{"x", "cache-*"}}, want, nil)
	tt.Only(t, ".", "dir/written/a/b/file", "dir/cache-1/file", "dir/lost+found/", "outside/canary")
	if report.Freed != foreseen.Freed || report.Freed != int64(2*os.Getpagesize()) {
		t.Errorf("freed %d and foresaw %d, want two pages", report.Freed, foreseen.Freed)
	}
}

func TestHardLinkIsFreedOnlyWithItsLastName(t *testing.T) {
	tt.Enter(t, "dir/job/twice", "cache")
	tt.Must(t, errors.Join(os.Link("dir/job/twice", "dir/job/again"), os.Link("cache", "dir/job/cached")))
	age(t, "dir", 7*day)
	if report := collect(t, &Collector{}, outcomes{"job": Removed}, nil); report.Freed != int64(os.Getpagesize()) {
		t.Errorf("freed %d, want one page", report.Freed)
	}
}

func TestSandboxWithAMountIsLeftWholeUnlessUnmounted(t *testing.T) {
	enterExpired(t, "dir/job/volume/", "dir/job/log", "dir/file-job/hosts", "dir/itself/", "data/canary")
	tt.Must(t, os.Truncate("dir/file-job/hosts", 0))
	tt.Bind(t, "data", "dir/job/volume")
	tt.Bind(t, "data/canary", "dir/file-job/hosts")
	tt.Bind(t, "data", "dir/itself")

	collect(t, &Collector{}, outcomes{"job": Blocked, "file-job": Blocked, "itself": Blocked},
		reasons{"dir/job/volume": rmtree.Mounted, "dir/file-job/hosts": rmtree.Mounted, "dir/itself": rmtree.Mounted})
	for _, dryRun := range []bool{true, false} {
		tt.Only(t, "dir", "job/volume/canary", "job/log", "file-job/hosts", "itself/canary")
		collect(t, &Collector{Unmount: true, DryRun: dryRun},
			outcomes{"job": Removed, "file-job": Removed, "itself": Blocked}, reasons{"dir/itself": rmtree.Mounted})
	}
	tt.Only(t, ".", "dir/itself/canary", "data/canary")
}

func TestSandboxInUseIsLeftWhole(t *testing.T) {
	enterExpired(t, "dir/cwd/sub/", "dir/open/log", "dir/source/data/file", "dir/source/log", "dir/elsewhere/volume/",
		"dir/elsewhere/log", "dir/busy/a/", "dir/busy/b/", "dir/cwd2/file", "alias/", "view/")
	tt.Tmpfs(t, "dir/elsewhere/volume")
	tt.Container(t, "dir/elsewhere/volume")
	tt.Bind(t, "dir", "alias")
	pid, _ := workIn(t, "alias/cwd/sub")
	log, err := os.Open("dir/open/log")
	tt.Must(t, err)
	tt.Idle(t, func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{log} })
	log.Close()
	tt.Bind(t, "dir/source/data", "view")
	tt.Tmpfs(t, "dir/busy/a", "canary")
	tt.Tmpfs(t, "dir/busy/b", "canary")
	workIn(t, "dir/busy/a")

	report := collect(t, &Collector{Unmount: true},
		outcomes{"cwd": Blocked, "open": Blocked, "source": Blocked, "elsewhere": Blocked, "busy": Blocked, "cwd2": Removed},
		reasons{
			"dir/cwd": InUse, "dir/open": InUse, "dir/source/data": rmtree.MountSource,
			"dir/elsewhere/volume": rmtree.MountedElsewhere, "dir/busy/a": Busy,
		})
	if kept := report.Sandboxes[1].Kept[0]; kept.PID != pid {
		t.Errorf("%+v does not name process %d", kept, pid)
	}
	tt.Only(t, "dir", "cwd/sub/", "open/log", "source/data/file", "source/log", "elsewhere/volume/", "elsewhere/log",
		"busy/a/canary", "busy/b/canary")
}

func TestRootWithRecordsIsLeftWhole(t *testing.T) {
	const root = "dir/job/deep/my root"
	point := layout.Point{Volume: layout.VolumeID("driver", "handle")}
	record := func(t *testing.T) {
		j, _, err := journal.Open(root+"/"+layout.Journal, false)
		tt.Must(t, err)
		tt.Must(t, errors.Join(j.Write(map[string][]byte{"volume": []byte("{}")}), j.Close()))
	}
	for name, prepare := range map[string]func(*testing.T){
		"staging":         func(t *testing.T) { tt.Make(t, root+"/staging/x/") },
		"workloads":       func(t *testing.T) { tt.Make(t, root+"/workloads/x/") },
		"journal":         record,
		"damaged journal": func(t *testing.T) { tt.Make(t, root+"/"+layout.Journal) },
		"linked journal":  func(t *testing.T) { tt.Must(t, os.Symlink("/missing", root+"/"+layout.Journal)) },
		"locked": func(t *testing.T) {
			dir, err := os.Open(root)
			tt.Must(t, err)
			t.Cleanup(func() { dir.Close() })
			tt.Must(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
		},
		"bound onto itself": func(t *testing.T) { record(t); tt.Bind(t, root, root) },
		"on another filesystem": func(t *testing.T) {
			tt.Tmpfs(t, root, layout.Identity)
			tt.Make(t, point.Mount(root)+"/")
			tt.Tmpfs(t, point.Mount(root))
		},
	} {
		t.Run(name, func(t *testing.T) {
			tt.Enter(t, root+"/"+layout.Identity, "dir/job/log", "dir/drained/"+layout.Identity, "dir/drained/staging/")
			age(t, "dir", 7*day)
			prepare(t)
			age(t, "dir", 7*day)
			before := mountedIn(t, os.Getpid())
			report := collect(t, &Collector{Unmount: true}, outcomes{"job": Blocked, "drained": Removed}, reasons{root: BelayRoot})
			if message := report.Sandboxes[1].Kept[0].Message; !strings.Contains(message, "belay --root '"+root+"' node drain") {
				t.Errorf("%q does not name the command", message)
			}
			tt.Intact(t, "dir/job/log", root+"/"+layout.Identity)
			wantMounted(t, os.Getpid(), before...)
		})
	}
}

func TestRefusesDirectoriesThatHoldNoSandboxes(t *testing.T) {
	enterExpired(t, "dir/"+layout.Identity, "dir/volumes/db/canary")
	tt.Make(t, "kubelet/pods/idle/canary", "kubelet/plugins/", "kubelet/plugins_registry/")
	tt.Must(t, os.Symlink("/", "top"))
	for _, dir := range []string{
		"/", "top", "dir", "dir/volumes", "missing", "dir/volumes/db/canary", "kubelet", "kubelet/pods", "kubelet/plugins",
	} {
		// A dry run, since a fault here would cost the machine.
		if report, err := (&Collector{Dir: dir, DryRun: true}).Run(t.Context()); err == nil || len(report.Sandboxes) > 0 {
			t.Errorf("%s: got %+v, %v", dir, report, err)
		}
	}
}

func TestMinFreeTakesTheOldestUntilThereIsRoom(t *testing.T) {
	tt.Enter(t, "dir/")
	tt.Must(t, unix.Mount("tmpfs", "dir", "tmpfs", 0, "size=10m"))
	for name, days := range map[string]time.Duration{"a": 3, "b": 5, "c": 2, "d": 4, "new": 0} {
		tt.Make(t, "dir/"+name+"/")
		tt.Must(t, os.WriteFile("dir/"+name+"/data", make([]byte, 2<<20), 0o600))
		age(t, "dir/"+name, days*day)
	}
	for _, dryRun := range []bool{true, false} {
		collect(t, &Collector{MinFree: Space{Percent: 30}, DryRun: dryRun},
			outcomes{"b": Removed, "d": Removed, "a": Spared, "c": Spared, "new": Recent}, nil)
	}
	tt.Only(t, "dir", "a/data", "c/data", "new/data")
	collect(t, &Collector{MinFree: Space{Bytes: 4 << 20}}, outcomes{"a": Spared, "c": Spared, "new": Recent}, nil)

	report := collect(t, &Collector{MinFree: Space{Percent: 100}}, outcomes{"a": Removed, "c": Removed, "new": Recent}, nil)
	if report.Short != 2<<20 {
		t.Errorf("short of %d bytes, want 2 MiB", report.Short)
	}
	tt.Only(t, "dir", "new/data")
}

// cancelOnRename ends as soon as a path is gone.
type cancelOnRename struct {
	context.Context
	path string
}

func (c cancelOnRename) Err() error {
	if unix.Access(c.path, unix.F_OK) != nil {
		return context.Canceled
	}
	return nil
}

func TestInterruptedSandboxLosesItsNameAndGoesNextTime(t *testing.T) {
	enterExpired(t, "dir/job/a/file", "dir/.belay-gc-mine/file")
	age(t, "dir/.belay-gc-mine", 0)
	newTask(t, &Collector{}).collect(cancelOnRename{t.Context(), "dir/job"})

	left, _ := filepath.Glob("dir/*/a/file")
	if len(left) != 1 || !isTombstone(strings.Split(left[0], "/")[1]) {
		t.Fatalf("the interruption left %q, want a tombstone", left)
	}
	tombstone := strings.Split(left[0], "/")[1]
	age(t, "dir/"+tombstone, 0)
	collect(t, &Collector{Keep: []string{".belay-gc-[A-Z2-7]*"}, MinFree: Space{Bytes: 1}}, outcomes{tombstone: Removed, ".belay-gc-mine": Recent}, nil)
	tt.Only(t, "dir", ".belay-gc-mine/file")
}

// newTask is the work on "dir/job", which has expired whatever its age.
func newTask(t *testing.T, c *Collector) *task {
	at, err := unix.Open("dir", unix.O_PATH|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	t.Cleanup(func() { unix.Close(at) })
	return &task{run: &run{Collector: c, prefix: "dir/", cutoff: later()}, at: at, name: "job", path: "dir/job"}
}

func TestCollectsInTheDirectoryThatItOpened(t *testing.T) {
	enterExpired(t, "dir/job/file")
	job := newTask(t, &Collector{})
	tt.Must(t, os.Rename("dir", "moved"))
	tt.Make(t, "dir/job/canary")
	if sandbox := job.collect(t.Context()); sandbox.Outcome != Removed {
		t.Errorf("got %+v", sandbox)
	}
	tt.Only(t, ".", "moved/", "dir/job/canary")
}

// hooked calls a function whenever the work asks whether to go on.
type hooked struct {
	context.Context
	hook func()
}

func (h hooked) Done() <-chan struct{} {
	h.hook()
	return h.Context.Done()
}

func TestSandboxThatComesIntoUseDuringItsUnmountsStays(t *testing.T) {
	enterExpired(t, "dir/job/volume/", "dir/job/log")
	tt.Tmpfs(t, "dir/job/volume")
	job := newTask(t, &Collector{Unmount: true})
	arrive := sync.OnceFunc(func() {
		workIn(t, "dir/job")
		job.snapshots.latest = nil // as after a slow unmount
	})
	sandbox := job.collect(hooked{t.Context(), func() {
		if len(job.result.Unmounted) > 0 {
			arrive()
		}
	}})
	wantKept(t, sandbox.Kept, reasons{"dir/job": InUse})
	tt.Intact(t, "dir/job/log")
}

func TestUnmountsInADirectoryThatIsBoundOntoItself(t *testing.T) {
	tt.Share(t, enterExpired(t, "dir/job/volume/", "data/canary"))
	tt.Bind(t, "dir", "dir")
	tt.Bind(t, "data", "dir/job/volume")
	wantMounted(t, os.Getpid(), "dir", "dir/job/volume", "dir/job/volume")
	collect(t, &Collector{Unmount: true}, outcomes{"job": Removed}, nil)
	wantMounted(t, os.Getpid(), "dir")
	tt.Only(t, ".", "dir/", "data/canary")
}

func TestCollectsManySandboxes(t *testing.T) {
	var paths []string
	want := outcomes{}
	for i := range 200 {
		paths = append(paths, fmt.Sprint("dir/", i, "/a/file"))
		want[fmt.Sprint(i)] = Removed
	}
	enterExpired(t, paths...)
	collect(t, &Collector{}, want, nil)
	tt.Only(t, "dir")
}

func TestRunEndsWithoutWorkThatStandsStill(t *testing.T) {
	dir := enterExpired(t, "dir/job/log")
	release := make(chan struct{})
	defer close(release)
	at, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	defer unix.Close(at)
	r := &run{Collector: &Collector{}, dir: at}
	started := make(chan struct{}, 2)
	for range 2 {
		r.each(t.Context(), []string{"job"}, pace{width: 1, stallTimeout: time.Millisecond},
			func(*task, context.Context) Sandbox {
				started <- struct{}{}
				<-release
				return Sandbox{}
			},
			r.settle)
	}
	<-started
	if len(started) > 0 || len(r.report.Sandboxes) != 2 {
		t.Fatalf("the work was started again, or not reported: %+v", r.report)
	}
	wantKept(t, r.report.Sandboxes[1].Kept, reasons{"job": Stuck})
}

func TestParseAge(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90s": 90 * time.Second, "7d": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "2w": 14 * day} {
		if got, err := ParseAge(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "7", "d", "-1h", "-7d", "1d-1h", "7 d", "7days", "1y", "999999d", "NaNd"} {
		if got, err := ParseAge(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestParseSpace(t *testing.T) {
	for text, want := range map[string]Space{"10%": {Percent: 10}, "512": {Bytes: 512}, "1.5Ki": {Bytes: 1536}, "2G": {Bytes: 2e9}, "2GiB": {Bytes: 2 << 30}} {
		if got, err := ParseSpace(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	// Zero would mean no limit at all.
	for _, text := range []string{"", "0", "0%", "0.1", "101%", "-1G", "1X", "%", "9999999Pi"} {
		if got, err := ParseSpace(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}
