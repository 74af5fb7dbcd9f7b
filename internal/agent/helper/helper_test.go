package helper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/worker"
	"github.com/belay-storage/belay/test/sandbox"
)

// parentVar makes the test binary a parent that publishes an NFS volume in that root.
const parentVar = "BELAY_TEST_PARENT"

// Methods that show what a call looks like inside the helper.
var (
	seeDeadline = define("deadline", func(_ *points.Host, ctx context.Context, _ driver.None) (time.Time, error) {
		deadline, _ := ctx.Deadline()
		return deadline, nil
	})
	echoAndFail = define("echo", func(_ *points.Host, _ context.Context, r driver.MountRequest) (driver.MountRequest, error) {
		return r, fmt.Errorf("wrapped: %w", &driver.Error{Code: driver.Busy, Message: "held"})
	})
	crash = defineCommand("crash", func(*points.Host, context.Context, driver.None) error { panic("oops") })
)

func TestMain(m *testing.M) {
	worker.Main()
	if root := os.Getenv(parentVar); root != "" {
		panic(fixture{Client: New(root)}.publishNFS(context.Background()))
	}
	sandbox.Main(m)
}

type fixture struct {
	*Client
	tb testing.TB
}

func newFixture(tb testing.TB) fixture {
	f := fixture{New(sandbox.Dir(tb)), tb}
	tb.Cleanup(f.Close)
	return f
}

func (f fixture) must(err error) {
	f.tb.Helper()
	if err != nil {
		f.tb.Fatal(err)
	}
}

func (f fixture) create(ctx context.Context, name string) error {
	_, err := f.driver(builtin.Dir).Create(ctx, driver.CreateRequest{Name: name})
	return err
}

func (f fixture) pid() int {
	f.must(f.create(f.tb.Context(), "warm-up"))
	return f.process.child.Pid
}

func (f fixture) publishNFS(ctx context.Context) error {
	attributes := map[string]string{builtin.AttrServer: "localhost", builtin.AttrPath: "/"}
	return f.driver(builtin.NFS).Publish(ctx, driver.MountRequest{
		Volume: model.DriverVolume{Handle: "v", Attributes: attributes}, TargetPath: f.root + "/target",
	})
}

// stallNFS installs a mount.nfs that never ends. The function that it returns
// waits for that to run, and gives its PID and the helper's.
func (f fixture) stallNFS() func() (program, helper int) {
	script := "#!/bin/sh\necho $$ $PPID >" + f.root + "/pids; exec sleep 600"
	f.must(os.WriteFile(f.root+"/mount.nfs", []byte(script), 0o755))
	f.tb.Setenv("PATH", f.root+":"+os.Getenv("PATH"))
	return func() (program, helper int) {
		sandbox.Eventually(f.tb, func() error {
			text, _ := os.ReadFile(f.root + "/pids")
			_, err := fmt.Sscan(string(text), &program, &helper)
			return err
		})
		return program, helper
	}
}

func (f fixture) waitGone(pid int) {
	f.tb.Helper()
	sandbox.Eventually(f.tb, func() error {
		if unix.Kill(pid, 0) == nil {
			return fmt.Errorf("process %d lives", pid)
		}
		return nil
	})
}

func inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func TestVolumeGoesUpAndDownThroughTheHelper(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.must(os.Mkdir(filepath.Join(f.root, layout.Workloads), 0o700))
	f.must(os.Mkdir(filepath.Join(f.root, layout.Staging), 0o700))
	for _, connected := range f.Drivers() {
		if connected.Info.Name != builtin.Secret {
			continue
		}
		point := layout.Point{Volume: layout.VolumeID(builtin.Secret, "v"), Target: layout.Hash("t")}
		target := point.Mount(f.root)
		f.must(f.Host().Prepare(ctx, point, []byte("{}")))
		f.must(connected.Driver.Publish(ctx, driver.MountRequest{
			Volume: model.DriverVolume{Handle: "v"}, TargetPath: target, Files: []driver.File{{Path: "key", Mode: 0o644, Data: []byte{0, 0xff}}},
		}))
		expect := node.Expectation{Point: point, ReadOnly: true, SubPaths: []string{"key"}}
		seen, err := f.Host().Finish(ctx, node.FinishRequest{Expectation: expect})
		f.must(err)
		expect.Filesystem = seen.Filesystem
		if again, err := f.Host().Probe(ctx, expect); err != nil || seen.Health != node.Healthy || again != seen {
			t.Fatalf("finish saw %+v, and probe %+v, %v", seen, again, err)
		}
		if data, err := os.ReadFile(point.SubPath(f.root, "key")); string(data) != "\x00\xff" {
			t.Fatalf("read %q, %v", data, err)
		}
		filesystems, err := f.Host().UnmountExtras(ctx, point)
		f.must(err)
		f.must(connected.Driver.Unpublish(ctx, driver.UnmountRequest{Handle: "v", Path: target}))
		f.must(f.Host().CheckUnused(ctx, node.UnusedRequest{Volume: point.Volume, Filesystems: filesystems}))
		_, err = f.Host().Clear(ctx, point)
		f.must(err)
		f.must(unix.Rmdir(filepath.Join(f.root, layout.Workloads)))
		return
	}
	t.Fatal("there is no secret driver")
}

func TestCodesZeroPointersAndDeadlinesSurviveTheTrip(t *testing.T) {
	f := newFixture(t)
	to := route{client: f.Client}
	got, err := echoAndFail.ask(t.Context(), to, driver.MountRequest{Group: new(int64(0))})
	if got.Group == nil || driver.CodeOf(err) != driver.Busy || err.Error() != "wrapped: held" {
		t.Fatalf("got %+v, %v", got, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	want, _ := ctx.Deadline()
	if deadline, err := seeDeadline.ask(ctx, to, driver.None{}); err != nil || deadline.Sub(want).Abs() > 30*time.Minute {
		t.Fatalf("got %v, %v; want %v", deadline, err, want)
	}
}

func TestPanicFailsOnlyItsCall(t *testing.T) {
	f := newFixture(t)
	pid := f.pid()
	if err := crash.do(t.Context(), route{client: f.Client}, driver.None{}); err == nil || !strings.Contains(err.Error(), "oops") || f.pid() != pid {
		t.Fatal(err)
	}
}

func TestConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	f := newFixture(t)
	var group sync.WaitGroup
	for i := range 64 {
		group.Go(func() {
			name := strconv.Itoa(i % 8) // live calls on one volume queue
			if created, err := f.driver(builtin.Dir).Create(t.Context(), driver.CreateRequest{Name: name}); err != nil || created.Handle != name {
				t.Errorf("%s: got %+v, %v", name, created, err)
			}
		})
	}
	group.Wait()
}

func TestCancellationReachesTheHelper(t *testing.T) {
	f := newFixture(t)
	running := f.stallNFS()
	ctx, cancel := context.WithCancel(t.Context())
	done := inBackground(func() error { return f.publishNFS(ctx) })
	program, _ := running()
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	f.waitGone(program)
}

func TestAbandonedCallIsNotOverlapped(t *testing.T) {
	f := newFixture(t)
	running := f.stallNFS()
	ctx, cancel := context.WithCancel(t.Context())
	done := inBackground(func() error { return f.publishNFS(ctx) })
	_, helper := running()
	f.must(unix.Kill(helper, unix.SIGSTOP))
	var info unix.Siginfo
	f.must(unix.Waitid(unix.P_PID, helper, &info, unix.WSTOPPED|unix.WNOWAIT, nil))
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}

	undo := func() error {
		return f.driver(builtin.NFS).Unpublish(t.Context(), driver.UnmountRequest{Handle: "v", Path: f.root + "/target"})
	}
	_, clearErr := f.Host().Clear(t.Context(), layout.Point{Volume: layout.VolumeID(builtin.NFS, "v")})
	for _, err := range []error{undo(), clearErr} {
		if driver.CodeOf(err) != driver.Busy {
			t.Fatalf("got %v, want Busy", err)
		}
	}
	f.must(unix.Kill(helper, unix.SIGCONT))
	sandbox.Eventually(t, undo)
}

func TestDeadHelperFailsItsCallsAndIsReplaced(t *testing.T) {
	f := newFixture(t)
	running := f.stallNFS()
	done := inBackground(func() error { return f.publishNFS(t.Context()) })
	program, helper := running()
	f.must(unix.Kill(helper, unix.SIGKILL))
	if err := <-done; !errors.Is(err, errDied) {
		t.Fatal(err)
	}
	f.waitGone(program)
	next := f.pid()
	f.Close()
	f.waitGone(next)
	if err := f.create(t.Context(), "late"); !errors.Is(err, errClosed) {
		t.Fatal(err)
	}
}

func TestHelperAndItsChildrenDieWithTheParent(t *testing.T) {
	f := newFixture(t)
	running := f.stallNFS()
	parent := exec.Command("/proc/self/exe")
	parent.Env = append(os.Environ(), parentVar+"="+f.root)
	f.must(parent.Start())
	program, helper := running()
	f.must(unix.Kill(helper, unix.SIGSTOP)) // so that it cannot see its socket close
	f.must(parent.Process.Kill())
	_ = parent.Wait()
	f.waitGone(helper)
	f.waitGone(program)
}

func TestHelperHoldsNothingOfItsParent(t *testing.T) {
	f := newFixture(t)
	inherited, err := unix.Open(f.root, unix.O_RDONLY, 0)
	f.must(err)
	high, err := unix.FcntlInt(uintptr(inherited), unix.F_DUPFD, 100)
	f.must(errors.Join(err, unix.Flock(high, unix.LOCK_EX), unix.Close(inherited)))
	pid := f.pid()
	f.must(unix.Close(high))
	root, err := os.Open(f.root)
	f.must(err)
	defer root.Close()
	f.must(unix.Flock(int(root.Fd()), unix.LOCK_EX|unix.LOCK_NB))

	for link, want := range map[string]string{"fd/0": "/dev/null", "fd/1": "/dev/null", "fd/2": "/dev/null", "cwd": "/"} {
		if got, err := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, link)); got != want {
			t.Errorf("%s is %q, %v", link, got, err)
		}
	}
	if session, _ := unix.Getsid(pid); session != pid {
		t.Errorf("it is in session %d, which a terminal may signal", session)
	}
}

func BenchmarkCall(b *testing.B) {
	f := newFixture(b)
	f.pid()
	request := driver.UnmountRequest{Handle: "v", Path: f.root + "/missing"}
	for b.Loop() {
		f.must(f.driver(builtin.Dir).Unpublish(b.Context(), request))
	}
}
