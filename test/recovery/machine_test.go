package recovery

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// onMachine runs a command to its end on a machine of that ID.
func (r *rig) onMachine(id string, args ...string) harness.Result {
	r.t.Helper()
	if _, err := os.Stat("/etc/machine-id"); err != nil {
		r.t.Skip("there is no /etc/machine-id to mount another ID on")
	}
	cmd := r.Command(args...)
	boot := "the second machine's boot"
	if id == "one" {
		boot = "the first machine's boot"
	}
	const script = `mount --bind "$0" /etc/machine-id && mount --bind "$1" /proc/sys/kernel/random/boot_id && shift && exec "$@"`
	cmd.Args = slices.Concat([]string{"sh", "-c", script, r.Write("machine-id", id), r.Write("machine-boot", boot), cmd.Path}, cmd.Args[1:])
	// The root is shared, so the new namespace keeps in step with the test's.
	cmd.Path, cmd.SysProcAttr = "/bin/sh", &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	return r.Launch(cmd).Wait()
}

// imaged returns a rig whose root had the workload db on the machine "one", and
// is now off, and that workload's manifest.
func imaged(t *testing.T) (r *rig, manifest, handle string) {
	t.Parallel()
	sandbox.NeedPrograms(t, "mount")
	r = newRig(t)
	r.startDriver()
	r.OK("volume", "create", "local") // shares the root
	r.Must(os.Remove(r.file("machine.json")))
	r.Write(r.file(layout.Identity), withoutMachine(r, r.read(r.file(layout.Identity))))
	manifest = r.Write("db.yaml", onCSI("db"))
	r.onMachine("one", "apply", "-f", manifest).Want(0)
	handle = r.driver.Volumes()[0].Handle
	r.Write(filepath.Join(r.driver.VolumeDir(handle), "canary"), "original")
	r.dropMounts()
	return r, manifest, handle
}

// withoutMachine gives an identity the format from before roots knew their machines.
func withoutMachine(r *rig, identity string) string {
	start := strings.Index(identity, `"machine"`)
	end := start + strings.Index(identity[start:], "},") + 2
	if start < 0 || !strings.Contains(identity, `"format": 2`) {
		r.t.Fatal(identity)
	}
	return strings.Replace(identity[:start]+identity[end:], `"format": 2`, `"format": 1`, 1)
}

func TestCopiedRootCannotReachTheOriginalsVolumes(t *testing.T) {
	r, manifest, handle := imaged(t)
	before := len(r.driver.Calls())
	r.onMachine("one", "node", "copied").Want(1, "--force")
	r.onMachine("two", "serve").Want(1, "another machine", "belay node moved", "belay node copied")
	r.onMachine("two", "delete", "-f", manifest).Want(1, "another machine")
	r.onMachine("two", "get", "claims").Want(0, "another machine")
	r.Must(os.Remove(r.file(layout.Identity)))
	r.onMachine("two", "delete", "-f", manifest).Want(1, "another machine")

	r.onMachine("two", "node", "copied").Want(0)
	r.onMachine("two", "apply", "-f", manifest).Want(0)
	r.onMachine("two", "delete", "-f", manifest).Want(0)
	if calls := r.succeeded(handle, before); len(calls) > 0 {
		t.Errorf("the copy called %v on the original's volume", calls)
	}
	r.WantFile(filepath.Join(r.driver.VolumeDir(handle), "canary"), "original")
}

func TestMovedRootTakesItsVolumesToTheNewMachine(t *testing.T) {
	r, manifest, handle := imaged(t)
	r.driver.Kill()
	r.driver.PowerOff(testdriver.DefaultNodeID)
	r.driver = r.Driver(testdriver.Config{Backend: filepath.Join(r.Dir, "backend"), NodeID: "node-2"})
	r.onMachine("two", "apply", "-f", manifest).Want(1, "belay node moved")
	r.onMachine("two", "node", "moved").Want(0)
	r.onMachine("two", "apply", "-f", manifest, "--timeout=30s").Want(0)
	path := strings.TrimSpace(r.onMachine("two", "path", "db", "data").Want(0).Stdout)
	r.WantFile(filepath.Join(path, "canary"), "original")
	if v := r.driver.Volumes(); len(v) != 1 || v[0].Handle != handle || !slices.Equal(v[0].Attached, []string{"node-2"}) {
		t.Errorf("want it attached to node-2 alone: %v", v)
	}
	// A machine that offers no ID for a while is not taken for another.
	r.onMachine("", "apply", "-f", manifest).Want(0)
	r.onMachine("one", "apply", "-f", manifest).Want(1, "another machine")
}

func TestCopyOfRootBesideTheOriginalIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.OK("volume", "create", "db")
	original, duplicate := r.Root, filepath.Join(r.Dir, "copy")
	r.Must(exec.Command("cp", "-a", original, duplicate).Run())
	r.Root = duplicate
	r.Run("volume", "create", "new").Want(1, "is a copy of "+original)
	r.OK("node", "moved")
	r.OK("volume", "create", "new")
}

func TestNothingIsMadeOrCalledDeletedWhileThePoolsDiskIsMissing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	disk, pool := filepath.Join(r.Dir, "disk"), r.file(layout.Volumes)
	r.Must(os.Mkdir(disk, 0o700))
	r.Must(os.MkdirAll(pool, 0o700))
	r.Must(unix.Mount(disk, pool, "", unix.MS_BIND, ""))
	r.Apply(claim("old", api.ClassDir))
	r.OK("volume", "create", "db")
	data := r.glob("volumes/dir/*")

	r.Must(unix.Unmount(pool, 0))
	r.Run("volume", "destroy", "db", "--timeout=1s").Want(1, "is not at "+pool)
	r.Run("volume", "create", "new", "--timeout=1s").Want(1, "belay volume accept "+pool)
	if made := r.glob("volumes/*"); len(made) > 0 {
		t.Errorf("%v was made on the wrong disk", made)
	}

	r.Must(unix.Mount(disk, pool, "", unix.MS_BIND, ""))
	r.OK("volume", "destroy", "db")
	if left := slices.DeleteFunc(slices.Clone(data), func(path string) bool { _, err := os.Stat(path); return err != nil }); len(left) != len(data)-1 {
		t.Errorf("of %v, %v is left", data, left)
	}

	r.Must(unix.Unmount(pool, 0))
	r.Must(unix.Mount("new", pool, "tmpfs", 0, ""))
	r.Run("volume", "accept", pool).Want(0, "accepted")
	r.OK("volume", "create", "another")
}
