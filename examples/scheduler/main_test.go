package main

import (
	"bufio"
	"encoding/json"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) {
	if os.Args[0] == "scheduler" {
		main()
		return
	}
	harness.Main(m)
}

// site is a host whose claims come from a CSI driver.
type site struct {
	*harness.Host
	t      *testing.T
	serve  *harness.Process
	driver *testdriver.Driver
}

func newSite(t *testing.T) *site {
	t.Parallel()
	h := harness.New(t)
	s := &site{Host: h, t: t, driver: h.Driver(testdriver.Config{}), serve: h.Serve()}
	h.Apply(`
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: csi, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: ` + testdriver.DefaultName)
	return s
}

func (s *site) enqueue(name, command string, volumes ...string) {
	text, err := json.Marshal(task{command, volumes})
	s.Must(err)
	s.Write("tasks/queue/"+name, string(text))
}

func (s *site) command() *exec.Cmd {
	self, err := os.Executable()
	s.Must(err)
	return &exec.Cmd{Path: self, Args: []string{"scheduler", "-root", s.Root, "tasks"}, Dir: s.Dir}
}

func (s *site) start() *harness.Process { return s.Launch(s.command()) }

// seed puts a file in each of the volumes a and b.
func (s *site) seed() {
	s.enqueue("seed", "echo old-a > volumes/a/old; echo old-b > volumes/b/old", "a", "b")
	s.finish()
}

// finish runs the scheduler until its queue is empty, and wants nothing left but claims.
func (s *site) finish() harness.Result {
	s.t.Helper()
	result := s.start().Wait().Want(0)
	if workloads := harness.Get[api.Workload](s.Host, "workloads", "-A"); len(workloads) > 0 {
		s.t.Fatalf("left: %+v", workloads)
	}
	if left, _ := filepath.Glob(s.Dir + "/tasks/*/*"); len(left) > 0 {
		s.t.Fatalf("left: %s", left)
	}
	table, err := mounts.Read()
	s.Must(err)
	for _, m := range table {
		if strings.HasPrefix(m.Path, s.Dir+"/tasks") || strings.HasPrefix(m.Path, s.Root+"/") {
			s.t.Fatalf("left: a mount at %s", m.Path)
		}
	}
	s.WantNothingLeft()
	return result
}

// wantData reads a volume's file at the driver, past belay and the scheduler.
func (s *site) wantData(claim, file, want string) {
	s.t.Helper()
	volume := harness.Get[api.Claim](s.Host, "claim", claim, "-n", "scheduler")[0].Status.Volume
	handle := harness.Get[api.Volume](s.Host, "volume", volume)[0].Spec.CSI.Handle
	s.WantFile(filepath.Join(s.driver.VolumeDir(handle), file), want+"\n")
}

func TestKilledDuringEachDriverCall(t *testing.T) {
	s := newSite(t)
	s.seed()
	calls := []testdriver.Method{
		testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish, testdriver.Unpublish, testdriver.Unstage, testdriver.Detach,
	}
	for _, call := range calls {
		name := strings.ToLower(string(call))
		s.enqueue(name, "cp volumes/a/old volumes/"+name, "a", name)
		s.driver.Inject(testdriver.Fault{Method: call, Stall: true, Times: 1})
		p := s.start()
		s.driver.WaitStalled(1)
		p.Kill().Want(harness.Killed)
		s.driver.Release()
		s.finish()
		s.wantData("a", "old", "old-a")
		s.wantData(name, "old", "old-a")
	}
	if volumes := s.driver.Volumes(); len(volumes) != 2+len(calls) {
		t.Errorf("the driver has %v, which is not one volume for each claim", volumes)
	}
}

func TestKilledAfterEachStep(t *testing.T) {
	s := newSite(t)
	s.seed()
	for _, step := range []string{"declared", "mounted a", "mounted b", "done", "unmounted", "releasing"} {
		s.enqueue("task", "mkdir -p x/y; echo "+step+" > volumes/b/new", "a", "b")
		cmd := s.command()
		log, err := cmd.StderrPipe()
		s.Must(err)
		s.Must(cmd.Start())
		reached := false
		for lines := bufio.NewScanner(log); !reached && lines.Scan(); {
			reached = strings.Contains(lines.Text(), step)
		}
		s.Must(cmd.Process.Kill())
		if _ = cmd.Wait(); !reached {
			t.Fatalf("it never said %q", step)
		}
		s.finish()
		s.wantData("a", "old", "old-a")
		s.wantData("b", "old", "old-b")
		s.wantData("b", "new", step)
	}
}

func TestKilledWithBelayWhileATaskRuns(t *testing.T) {
	s := newSite(t)
	s.seed()
	// The first attempt leaves a daemon in its volume, and never ends.
	s.enqueue("task", `cd volumes/a; echo try >> log; [ $(wc -l < log) = 2 ] || { setsid sleep 999 & echo running; wait; }`, "a", "b")
	p := s.start()
	p.Await("running")
	p.Kill()
	s.serve.Kill()
	s.WantFile(s.Dir+"/tasks/sandboxes/task/volumes/b/old", "old-b\n")

	p = s.start()
	p.Await("belay cannot be reached")
	s.Serve()
	p.Wait().Want(0, "task: done")
	s.finish()
	s.wantData("a", "log", "try\ntry")
	s.wantData("b", "old", "old-b")
}

func TestMountThatItDidNotMakeIsKept(t *testing.T) {
	s := newSite(t)
	canary := s.Write("elsewhere/canary", "alive")
	point := filepath.Dir(s.Write("tasks/sandboxes/old/data/beneath", ""))
	s.Must(unix.Mount(filepath.Dir(canary), point, "", unix.MS_BIND, ""))
	s.enqueue("task", "true")
	p := s.start()
	p.Await("kept tasks/sandboxes/old/data: it is a mount point")
	s.Must(unix.Unmount(point, 0))
	p.Wait().Want(0, "task: done")
	s.WantFile(canary, "alive")
}

func TestBadTaskHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	s.Write("tasks/queue/a", "{")
	s.enqueue("b", "true", "../x")
	s.enqueue("c", "exit 3", "v")
	s.enqueue("d", "true", "v")
	s.finish().Want(0, "a: failed", "b: failed", "c: failed: exit status 3", "d: done")
}

func TestImportsOnlyPublicPackages(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, "/internal/") || strings.Contains(path, "/test/") {
			t.Errorf("it imports %s", path)
		}
	}
}
