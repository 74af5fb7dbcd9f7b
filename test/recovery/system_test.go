//go:build system

package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func needDisks(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
}

func TestKillAroundEverySyncWithADisk(t *testing.T) {
	needDisks(t)
	sweepLife(t, api.ClassDisk)
}

func TestDisksAreNotMixedUpWhenTheirDevicesChangeInAReboot(t *testing.T) {
	needDisks(t)
	t.Parallel()
	r := newRig(t)
	r.serve()
	var canaries []canary
	for _, name := range []string{"a", "b", "c"} {
		canaries = append(canaries, r.live(name, claim(name, api.ClassDisk)+pod(name, data(name)))...)
	}
	r.reboot()
	sandbox.Eventually(t, func() error {
		if devices := sandbox.Loops(r.Root); len(devices) > 0 {
			return fmt.Errorf("%v outlive their mounts", devices)
		}
		return nil
	})
	// The others move down into the numbers that this one leaves free.
	r.deleteWhileDown(workloadRef("a"))
	r.serve()
	r.wantHandedOut(canaries[1:])
	r.finish("a", "b", "c")
}

// onFUSE makes the workload "remote" ready on a CSI volume that is a FUSE
// filesystem. A later stage finds a plain directory that holds the same file.
func (r *rig) onFUSE() (*fusetest.FS, string) {
	r.t.Helper()
	dir := r.driver.AddVolume("remote")
	r.Write(filepath.Join(dir, fusetest.File), fusetest.Contents)
	fs := fusetest.Mount(r.t, dir)
	r.Must(r.up(staticVolume("remote") + pod("remote", data("remote"))))
	r.Must(unix.Unmount(dir, unix.MNT_DETACH))
	return fs, r.Path("remote", "data")
}

var hangs = map[string]func(*fusetest.FS){"stopped": (*fusetest.FS).Stop, "never answering": (*fusetest.FS).Swallow}

// The mount stays hung until all else is done, so anything that it delayed would never end.
func TestHungMountDelaysNothingElse(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	for name, hang := range hangs {
		t.Run(name, func(t *testing.T) {
			r := withDriver(t)
			fs, path := r.onFUSE()
			canaries := r.live("db", onCSI("db", scratch))
			hang(fs)
			r.Run("path", "remote", "data").Want(1)
			for _, end := range []func(){func() { r.server.Stop() }, func() { r.server.Kill() }} {
				end()
				r.OK("get", "workloads").Want(0, "remote", "db")
				r.serve()
				r.wantKept(canaries)
				r.Must(r.up(onCSI("new")))
				r.Must(r.down(workloadRef("new")))
			}
			r.Must(r.down(workloadRef("db")))
			if _, err := harness.MountID(path); err != nil {
				t.Errorf("a timeout was taken for death: %v", err)
			}
			fs.Kill()
			r.finish("remote")
		})
	}
}

func TestDeadMountIsSetUpAgainOnceItIsFree(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	for _, errno := range []syscall.Errno{unix.ENOTCONN, unix.ESTALE, unix.EIO} {
		for _, when := range []string{"under serve", "while down"} {
			t.Run(unix.ErrnoName(errno)+" "+when, func(t *testing.T) {
				r := withDriver(t)
				fs, path := r.onFUSE()
				user, err := os.OpenFile(path, unix.O_PATH, 0)
				r.Must(err)
				if when == "while down" {
					r.server.Kill()
				}
				if errno == unix.ENOTCONN {
					fs.Kill()
				} else {
					fs.Fail(errno)
				}
				if r.server.Exited() {
					r.serve()
				}
				r.Run("path", "remote", "data").Want(1)
				r.awaitReport("needsRestart")
				r.settle()
				r.wantNoCalls(testdriver.Detach)
				r.Run("path", "remote", "data").Want(1)
				r.Must(user.Close())
				r.Must(r.ready(workloadRef("remote")))
				r.WantFile(filepath.Join(r.Path("remote", "data"), fusetest.File), fusetest.Contents)
				r.awaitReport("needsRestart")
				r.finish("remote")
			})
		}
	}
}

func TestHungManifestsDirectoryDelaysNothing(t *testing.T) {
	sandbox.NeedRoot(t)
	t.Parallel()
	for name, hang := range hangs {
		t.Run(name, func(t *testing.T) {
			r, file, canaries := withStaticDB(t)
			r.server.Kill()
			hang(fusetest.Mount(t, filepath.Dir(file)))
			r.serve()
			r.wantKept(canaries)
			r.settle()
			r.awaitReport("does not answer")
			r.server.Stop()
			r.Apply(pod("other", scratch)).Want(0, "does not answer")
			r.wantUntouched(canaries)
		})
	}
}
