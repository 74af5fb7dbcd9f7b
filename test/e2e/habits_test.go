package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// inNamespace runs a script, which is given a path, and then stays in a mount namespace of its own.
func inNamespace(h *host, script, path string) *harness.Process {
	cmd := exec.Command("sh", "-ec", script+"; echo running; exec sleep 600", "sh", path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	p := h.Launch(cmd)
	p.Await("running")
	return p
}

func readOnlyUser(name string) string {
	return podWith(name, "persistentVolumeClaim: {claimName: "+name+", readOnly: true}")
}

// These are not parallel, since a private copy of the mount table holds every test's mounts.
func TestWriterInAPrivateCopyOfTheMountsKeepsItsVolume(t *testing.T) {
	for name, config := range map[string]testdriver.Config{
		"nothing staged": {Staging: testdriver.MountNothing}, "staged below": {Staging: testdriver.MountBelow}, "no stage": {NoStage: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			d := h.Driver(config)
			h.Apply(class("") + app("web"))
			wantDriversVolume(t, h, d, "web")
			path := h.Path("web", "v")
			writer := inNamespace(h, `mount --make-rprivate /; exec 3>>"$1/log"`, path)
			deleting := h.Start("delete", "pod", "web")
			deleting.Await(fmt.Sprintf("(pid %d)", writer.PID()))
			equal(t, "teardown calls", len(d.Calls(testdriver.Unpublish, testdriver.Unstage, testdriver.Detach)), 0)
			wantCanary(t, fmt.Sprintf("/proc/%d/root%s", writer.PID(), path))
			writer.Kill()
			deleting.Wait().Want(0)
			h.WantNothingLeft()
		})
	}
}

func TestMountIsMadeReadOnlyForADriverThatIgnoresIt(t *testing.T) {
	for _, staging := range []testdriver.Staging{testdriver.MountAtPath, testdriver.MountNothing} {
		h := harness.New(t)
		d := h.Driver(testdriver.Config{Staging: staging, IgnoreReadOnly: true})
		h.Apply(class("") + claim("web", "storageClassName: csi") + user("writer", "web"))
		wantDriversVolume(t, h, d, "writer")
		follower := inNamespace(h, `mount --make-rslave "$1"`, "/")
		h.Apply(readOnlyUser("web"))
		path := h.Path("web", "v")
		wantCanary(t, path)
		wantReadOnly(t, path)
		wantReadOnly(t, fmt.Sprintf("/proc/%d/root%s", follower.PID(), path))
		plant(h, h.Path("writer", "v"))
		h.Delete(readOnlyUser("web") + user("writer", "web"))
		h.WantNothingLeft()
		follower.Kill()
	}
}

func TestDriverThatFailsWithNothingToUnmountIsGivenAStandIn(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{NeedsMount: true})
		d.Inject(testdriver.Fault{Method: testdriver.Unpublish, Stall: true, Times: 1})
		h.Apply(class("") + app("web"))
		handle := wantDriversVolume(t, h, d, "web")
		deleting := h.Start("delete", "pod", "web")
		d.WaitStalled(1)
		for _, m := range h.Mounts() {
			h.Must(unix.Unmount(m.Path, unix.MNT_DETACH))
		}
		d.Release()
		deleting.Wait().Want(0)
		h.WantNothingLeft()
		wantCanary(t, d.VolumeDir(handle))
	})
}

func TestRepeatedTeardownOfAPathThatIsGoneEnds(t *testing.T) {
	type repeat struct {
		method  testdriver.Method
		cleared bool
	}
	eachWay(t, map[string]repeat{
		"unpublish": {testdriver.Unpublish, false}, "unpublish after clearing": {testdriver.Unpublish, true},
		"unstage": {testdriver.Unstage, false}, "unstage after clearing": {testdriver.Unstage, true},
	}, func(t *testing.T, h *host, r repeat) {
		d := h.Driver(testdriver.Config{NeedsMount: true})
		h.Apply(class("") + app("web"))
		// The work is done and its answer lost, so belay has to repeat the call.
		d.Inject(testdriver.Fault{Method: r.method, After: true, Stall: true, Code: codes.Unavailable, Times: 1})
		deleting := h.Start("delete", "pod", "web")
		call := d.WaitStalled(1)[0]
		if r.method == testdriver.Unstage {
			h.Must(os.Remove(call.StagingPath))
		}
		if point := filepath.Dir(cmp.Or(call.TargetPath, call.StagingPath)); r.cleared {
			h.Must(os.Remove(filepath.Join(point, layout.MarkerName)))
			h.Must(os.Remove(point))
		}
		d.Release()
		deleting.Wait().Want(0)
		equal(t, "detaches", len(d.Calls(testdriver.Detach)), 1)
		h.WantNothingLeft()
	})
}

func TestUnstageThatFailsForAnotherCauseDetachesNothing(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{Staging: testdriver.MountNothing})
		h.Apply(class("") + app("web"))
		d.Inject(testdriver.Fault{Method: testdriver.Unstage, Code: codes.Internal, Message: "cannot log out"})
		deleting := h.Start("delete", "pod", "web")
		deleting.Await("cannot log out")
		awaitCalls(t, d, testdriver.Unstage, 4)
		equal(t, "detaches", len(d.Calls(testdriver.Detach)), 0)
		d.Clear()
		deleting.Wait().Want(0)
		h.WantNothingLeft()
	})
}
