package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// afterLosingMounts runs a story with a new boot ID, and with the old one.
func afterLosingMounts(t *testing.T, story func(r *rig, lose func())) {
	t.Parallel()
	t.Run("reboot", func(t *testing.T) {
		r := withDriver(t)
		story(r, r.reboot)
	})
	t.Run("same boot", func(t *testing.T) {
		r := withDriver(t)
		story(r, func() {
			r.server.Kill()
			r.dropMounts()
		})
	})
}

// succeeded lists the calls for a volume that ended well, after so many calls in all.
func (r *rig) succeeded(handle string, after int) (methods []testdriver.Method) {
	for _, call := range r.driver.Calls()[after:] {
		if call.Volume == handle && call.OK() {
			methods = append(methods, call.Method)
		}
	}
	return slices.Compact(methods)
}

func TestWantedVolumesComeBackAndTheRestAreTornDownInOrder(t *testing.T) {
	afterLosingMounts(t, func(r *rig, lose func()) {
		r.live("old", onCSI("old", scratch, memory))
		handle := r.driver.Volumes()[0].Handle
		local := "{name: local, persistentVolumeClaim: {claimName: local}}"
		canaries := r.live("db", secret+claim("local", api.ClassDir)+onCSI("db", local, scratch, keys))
		r.settle() // what was handed out reaches the journal with the next commit
		lose()
		r.deleteWhileDown(workloadRef("old"))
		before := len(r.driver.Calls())
		r.serve()
		r.wantHandedOut(canaries)
		r.Must(r.gone(workloadRef("old")))
		want := []testdriver.Method{testdriver.Unpublish, testdriver.Unstage, testdriver.Detach}
		// Until the deletion has reached the node, that may begin to set the volume up.
		if got := r.succeeded(handle, before); !slices.Equal(got[max(0, len(got)-len(want)):], want) {
			r.t.Errorf("the unwanted volume got %v, want %v", got, want)
		}
		// A reboot leaves no process that could be holding the old mounts.
		for _, volume := range r.Workload("db").Status.Volumes {
			if volume.NeedsRestart.IsZero() != (r.boot != "") {
				r.t.Errorf("volume %s: needs a restart since %v", volume.Name, volume.NeedsRestart)
			}
		}
		r.finish("db")
	})
}

func TestAttachmentLostInARebootIsMadeAgainBeforeTheStage(t *testing.T) {
	r := withDriver(t)
	r.live("old", onCSI("old"))
	canaries := r.live("db", onCSI("db"))
	r.reboot()
	for _, volume := range r.driver.Volumes() {
		r.driver.LoseAttachment(volume.Handle, testdriver.DefaultNodeID)
	}
	r.deleteWhileDown(workloadRef("old"))
	r.serve()
	r.wantHandedOut(canaries)
	r.finish("old", "db")
	for _, call := range r.driver.Calls(testdriver.Stage) {
		if !call.OK() {
			t.Errorf("a stage trusted the attachment of an earlier boot: %v", call)
		}
	}
}

func TestSuccessorOfADeletedWorkloadGetsAFreshStage(t *testing.T) {
	afterLosingMounts(t, func(r *rig, lose func()) {
		canaries := r.live("old", onCSI("old"))
		r.driver.Inject(testdriver.Fault{Method: testdriver.Unpublish, Stall: true})
		r.OK("delete", "workload", "old", "--wait=false")
		r.driver.WaitStalled(1)
		r.Apply(pod("new", data("old")), "--wait=false")
		lose()
		r.driver.Clear()
		r.serve()
		canaries[0].workload = "new"
		r.wantHandedOut(canaries)
		r.finish("old", "new")
	})
}

func TestBareDirectoryIsNotHandedOutWhileTheDriverIsAway(t *testing.T) {
	afterLosingMounts(t, func(r *rig, lose func()) {
		canaries := r.live("db", onCSI("db", scratch))
		lose()
		r.driver.Kill()
		r.Run("path", "db", "data").Want(1)
		r.serve()
		sandbox.Eventually(r.t, func() error {
			_, err := r.api.Path(r.ctx, workloadRef("db"), "scratch")
			return err
		})
		r.Run("path", "db", "data").Want(1, "not ready")
		r.driver.Restart()
		r.wantHandedOut(canaries)
		r.finish("db")
	})
}

func TestBindOfAnEmptyStagingDirectoryIsNotHandedOutAfterAReboot(t *testing.T) {
	afterLosingMounts(t, func(r *rig, lose func()) {
		canaries := r.live("db", onCSI("db"))
		lose()
		r.driver.Inject(testdriver.Fault{Method: testdriver.Stage, Lie: true})
		r.serve()
		sandbox.Eventually(r.t, func() error {
			if volume, err := r.api.Path(r.ctx, workloadRef("db"), "data"); err == nil {
				r.t.Fatalf("%s was handed out", volume.Path)
			}
			if len(r.driver.Calls(testdriver.Stage)) < 3 {
				return fmt.Errorf("the stage was not tried again: %v", r.driver.Calls())
			}
			return nil
		})
		r.driver.Clear()
		r.wantHandedOut(canaries)
		r.finish("db")
	})
}

func TestFilesWrittenWhileTheMountWasGoneAreQuarantined(t *testing.T) {
	afterLosingMounts(t, func(r *rig, lose func()) {
		canaries := r.live("db", onCSI("db"))
		lose()
		r.Write(filepath.Join(canaries[0].dir, "late"), "somebody's data")
		r.serve()
		r.wantHandedOut(canaries)
		kept := slices.Concat(r.glob("quarantine/*/late"), r.glob("quarantine/*/*/late"), r.glob("quarantine/*/*/*/late"))
		if len(kept) != 1 {
			r.t.Fatalf("the quarantine holds %v", r.glob("quarantine/*/*"))
		}
		r.WantFile(kept[0], "somebody's data")
		r.Must(r.down(workloadRef("db")))
		sandbox.Eventually(r.t, r.Leftovers)
	})
}

func TestMountsThatVanishUnderServeComeBackFlagged(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db", scratch))
	for _, m := range slices.Backward(r.Mounts()) {
		_ = unix.Unmount(m.Path, unix.MNT_DETACH) // belay may be at it already
	}
	// Nobody asks belay, which must notice by itself.
	sandbox.Eventually(t, func() error {
		for _, c := range canaries {
			if _, err := os.Stat(filepath.Join(c.dir, "password")); err != nil {
				return err
			}
		}
		return nil
	})
	r.awaitReport("needsRestart")
	r.finish("db")
}

func TestVolumeTurnedReadOnlyIsReportedAndLeftMounted(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db"))
	r.Must(unix.Mount("", canaries[0].dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	for range 2 {
		r.Run("path", "db", "data")
		r.awaitReport("read-only")
		r.server.Kill()
		r.serve()
	}
	r.settle()
	r.wantUntouched(canaries)
	r.wantNoTeardown()
	r.finish("db")
}

func TestUnpublishThatFindsNoVolumeEndsOnlyOnceNothingIsMounted(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db"))
	notFound := testdriver.Fault{Method: testdriver.Unpublish, Code: codes.NotFound, Message: "no such volume"}
	r.driver.Inject(notFound)
	r.OK("delete", "workload", "db", "--wait=false")
	sandbox.Eventually(t, func() error {
		if calls := r.driver.Calls(testdriver.Unpublish); len(calls) < 2 {
			return fmt.Errorf("the unpublish was not tried again: %v", r.driver.Calls())
		}
		return nil
	})
	r.wantUntouched(canaries)
	r.wantNoCalls(testdriver.Unstage, testdriver.Detach)
	r.server.Kill()
	r.driver.Clear()
	notFound.After = true
	r.driver.Inject(notFound)
	r.serve()
	r.finish("db")
	if log := r.server.Stop().Stderr; !strings.Contains(log, "does not know the volume") {
		t.Errorf("the log does not say why the teardown went on:\n%s", log)
	}
}

func TestMountThatNoRecordExplainsHoldsUpTheDetachAcrossARestart(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db"))
	elsewhere := filepath.Dir(r.Write("elsewhere/file", ""))
	r.Must(unix.Mount(canaries[0].dir, elsewhere, "", unix.MS_BIND, ""))
	r.Must(unix.Mount("", elsewhere, "", unix.MS_PRIVATE, ""))
	r.OK("delete", "workload", "db", "--wait=false")
	r.awaitReport(elsewhere)
	r.server.Kill()
	r.serve()
	r.awaitReport(elsewhere)
	r.wantNoCalls(testdriver.Detach)
	r.WantFile(filepath.Join(elsewhere, "password"), canaries[0].text)
	r.Must(unix.Unmount(elsewhere, 0))
	r.finish("db")
}
