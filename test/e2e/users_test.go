package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// mounter is a workload whose container has the claim of the same name at a path.
func mounter(name, at string) string {
	return pod(name, "volumes: [{name: v, persistentVolumeClaim: {claimName: "+name+"}}], "+
		"containers: [{name: c, volumeMounts: [{name: v, mountPath: "+at+"}]}]")
}

// localDisk mounts a filesystem on the host, and returns it with a local volume and its claim, db.
func localDisk(h *host) (dir, manifest string) {
	dir = filepath.Join(h.Dir, "disks", "ssd")
	h.Must(os.MkdirAll(dir, 0o755))
	h.Must(unix.Mount("ssd", dir, "tmpfs", 0, ""))
	return dir, pv("db", "local: {path: "+dir+"}") + claim("db", `storageClassName: "", volumeName: db`)
}

// borrowedClaims each return a claim db whose volume is a view of a directory that stays.
var borrowedClaims = map[string]func(*host) string{
	"dir": func(*host) string { return claim("db", "accessModes: [ReadWriteOncePod]") },
	"local": func(h *host) string {
		_, manifest := localDisk(h)
		return manifest
	},
}

func runSleeper(h *host, flags ...string) *harness.Process {
	p := h.Start(append(append([]string{"run"}, flags...), "--", "sh", "-c", "echo running; exec sleep 600")...)
	p.Await("running")
	return p
}

func TestBindOfABorrowedVolumeHoldsUpItsRelease(t *testing.T) {
	eachWay(t, borrowedClaims, func(_ *testing.T, h *host, claimOf func(*host) string) {
		manifest := claimOf(h) + mounter("db", h.Dir+"/mnt")
		h.Apply(manifest)
		writer := runSleeper(h, "--pod", "db")
		deleting := h.Start("delete", "pod", "db")
		deleting.Await("sleep (pid ", h.Dir+"/mnt")
		writer.Signal(unix.SIGTERM)
		writer.Wait()
		deleting.Wait().Want(0)

		h.Apply(manifest)
		container := inNamespace(h, `mount --make-rslave /; mkdir -p "$1/sub"; mount --bind "$1/sub" `+h.Dir+"/mnt", h.Path("db", "v"))
		deleting = h.Start("delete", "pod", "db")
		deleting.Await(fmt.Sprintf("(pid %d)", container.PID()))
		container.Kill()
		deleting.Wait().Want(0)
		h.WantNothingLeft()
	})
}

func TestHostsOwnMountsOfALocalVolumeHoldUpNothing(t *testing.T) {
	harness.BothWays(t, func(_ *testing.T, h *host) {
		disk, manifest := localDisk(h)
		for _, dir := range []string{disk + "/sub", disk + "/logs", h.Dir + "/export", h.Dir + "/host"} {
			h.Must(os.Mkdir(dir, 0o755))
		}
		h.Must(unix.Mount(disk+"/sub", h.Dir+"/export", "", unix.MS_BIND, ""))
		other := pod("other", "volumes: [{name: v, hostPath: {path: "+disk+"/logs}}], "+
			"containers: [{name: c, volumeMounts: [{name: v, mountPath: "+h.Dir+"/mnt}]}]")
		h.Apply(manifest + user("db", "db") + other)
		inNamespace(h, `mount --make-rslave /; mount --rbind "$1/disks" "$1/host"`, h.Dir)
		neighbour := runSleeper(h, "--pod", "other")
		h.OK("delete", "pod", "db")
		neighbour.Signal(unix.SIGTERM)
		neighbour.Wait()
	})
}

func TestFileOnALazilyUnmountedVolumeHoldsUpItsRelease(t *testing.T) {
	claims := map[string]func(*host) string{
		"dir": borrowedClaims["dir"], "local": borrowedClaims["local"],
		"csi": func(h *host) string {
			h.Driver(testdriver.Config{})
			return class("") + claim("db", "storageClassName: csi")
		},
	}
	eachWay(t, claims, func(t *testing.T, h *host, claimOf func(*host) string) {
		manifest := claimOf(h) + user("db", "db")
		h.Apply(manifest + claim("idle", "") + user("idle", "idle"))
		path, idle := h.Path("db", "v"), h.Path("idle", "v")
		h.Write(idle+"/log", "of the same name")
		writer := h.Launch(exec.Command("sh", "-ec", `exec 3>>"$0/log"; echo running; exec sleep 600`, path))
		writer.Await("running")
		h.Must(unix.Unmount(path, unix.MNT_DETACH))
		h.Must(unix.Unmount(idle, unix.MNT_DETACH))
		h.OK("delete", "pod", "idle")
		sandbox.Eventually(t, func() error { // it is mounted again, which must not hide the writer
			h.Apply(manifest)
			_, err := os.Stat(path + "/log")
			return err
		})

		deleting := h.Start("delete", "pod", "db")
		deleting.Await(fmt.Sprintf("(pid %d)", writer.PID()), "/log")
		writer.Kill()
		deleting.Wait().Want(0)
		h.WantNothingLeft()
	})
}
