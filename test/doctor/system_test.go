//go:build system

package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// device returns a loop device with a new ext4 on it.
func (h *host) device() string {
	sandbox.NeedRoot(h.t)
	sandbox.NeedPrograms(h.t, "mkfs.ext4")
	image, err := os.Create(filepath.Join(sandbox.Dir(h.t), "image"))
	h.Must(err)
	defer image.Close()
	h.Must(image.Truncate(8 << 20))
	h.Must(exec.Command("mkfs.ext4", "-q", image.Name()).Run())
	device, err := loop.AttachNew(image)
	h.Must(err)
	h.t.Cleanup(func() { device.Close() })
	return device.Name()
}

func (h *host) mountDevice(device, name string) {
	h.Must(unix.Mount(device, h.mkdir(name), "ext4", 0, ""))
}

func TestHungAndDeadMountsHoldNeitherTheDoctorNorItsPipes(t *testing.T) {
	sandbox.NeedRoot(t)
	h := newHost(t)
	hung, stale := fusetest.Mount(t, h.mkdir("hung")), fusetest.Mount(t, h.mkdir("stale"))
	h.Must(unix.Mount("inner", h.at("hung/"+fusetest.Subdir), "tmpfs", 0, ""))
	fusetest.Mount(t, h.mkdir("dead")).Kill()
	fusetest.Mount(t, h.mkdir("well"))
	stale.Fail(unix.ESTALE)
	hung.Swallow()

	h.OK("mounts", "hung").Want(0, fusetest.Type, "inner")
	// The shell ends only once every writer of the pipe has closed it.
	cmd := exec.Command("sh", "-c", "(belay doctor . 2>&1 7>&1; echo status $?) | cat")
	cmd.Dir = h.Dir
	result := h.Launch(cmd).Wait().Want(0, "status 1", "3 found", "error mount-hung "+h.at("hung")+"\n", "error mount-dead "+h.at("dead"), "error mount-dead "+h.at("stale"))
	if strings.Contains(result.Stdout, "well") {
		t.Error(result)
	}
}

func TestHungMountIsAskedOnceHoweverManyRuns(t *testing.T) {
	sandbox.NeedRoot(t)
	h := newHost(t)
	hung := fusetest.Mount(t, h.mkdir("hung"))
	hung.Swallow()
	before := hung.Requests()
	watch := h.Start("doctor", h.Dir, "--every", "10ms", "-o", "json")
	sandbox.Eventually(t, func() error {
		if strings.Count(watch.Result().Stdout, "mount-hung") < 3 {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	h.Must(unix.Unmount(h.at("hung"), 0)) // the question does not keep the mount busy
	watch.Stop()
	if asked := hung.Requests() - before; asked != 1 {
		t.Errorf("%d requests are outstanding", asked)
	}
}

func TestDiskThatOnlyAContainerHasIsHeld(t *testing.T) {
	h := newSharedHost(t)
	device := h.device()
	h.mountDevice(device, "ssd")
	pid := h.container(unix.MS_SLAVE, func() { h.bind("ssd", "data", 0) })
	h.wantFindings(h.findings())
	h.unmount("ssd")
	h.wantFindings(h.findings(), "held-in-namespace data: nsenter -t "+pid)
}

func TestOtherUserIsToldWhatTakesRoot(t *testing.T) {
	sandbox.NeedRoot(t)
	h := newHost(t)
	h.Write("ssd/hidden", "data")
	h.disk("ssd")
	h.Apply(h.pod("db", "emptyDir: {}", ""))
	h.bind("", "/run/test", unix.MS_REC) // where any user can reach it
	defer func() { h.Must(unix.Unmount("/run/test", unix.MNT_DETACH)) }()
	program, err := os.Open(harness.Binary())
	h.Must(err)
	defer program.Close()
	cmd := exec.Command("/proc/self/fd/3", "doctor", "/run/test")
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{program}, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	h.Launch(cmd).Wait().Want(0, "no problems found", "beneath mount points needs root")
}

func TestAnotherDiskIsWaitedForUntilItIsAccepted(t *testing.T) {
	h := newHost(t)
	first, second := h.device(), h.device()
	manifest := h.localClaim("ssd")
	h.mountDevice(first, "ssd")
	h.Apply(manifest)
	h.Write(h.Path("db", "v")+"/canary", "alive")

	// A running workload keeps its disk, whatever the host has there now.
	h.unmount("ssd")
	h.mountDevice(second, "ssd")
	serve := h.Serve()
	h.Apply(manifest)
	h.wantCanary(h.Path("db", "v"))
	h.OK("delete", "pod", "db")
	serve.Stop()

	apply := h.waiting(manifest, "another filesystem", "belay volume accept "+h.at("ssd"))
	h.unmount("ssd")
	h.mountDevice(first, "ssd")
	apply.Wait().Want(0)
	h.wantCanary(h.Path("db", "v"))
	h.OK("delete", "pod", "db")

	h.unmount("ssd")
	h.mountDevice(second, "ssd")
	h.OK("volume", "accept", "data").Want(0, "accepted ext4")
	h.OK("volume", "accept", "pv").Want(0, "unchanged")
	h.Apply(manifest)
	h.wantAbsent(h.Path("db", "v") + "/canary")
}

func TestDeviceNameThatLeadsToAnotherDiskIsNotMounted(t *testing.T) {
	h := newHost(t)
	manifest := h.localClaim("sdb")
	h.Must(os.Symlink(h.device(), h.at("sdb")))
	h.Apply(manifest)
	h.OK("delete", "pod", "db")
	h.Must(os.Remove(h.at("sdb")))
	h.Must(os.Symlink(h.device(), h.at("sdb")))
	h.waiting(manifest, "another filesystem").Kill()
	if got := h.Mounts(); len(got) > 0 {
		t.Fatal(got)
	}
	h.OK("volume", "accept", "pv")
	h.Apply(manifest)
	h.OK("delete", "pod", "db")
}
