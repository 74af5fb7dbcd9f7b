package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// contained runs a script in mount and PID namespaces of its own, whose mounts
// are the test's with that propagation.
func contained(h *host, propagation, script string) harness.Result {
	cmd := exec.Command("sh", "-ec", "mount --make-r"+propagation+" /; mount --make-private /proc; mount -t proc proc /proc; "+script)
	cmd.Dir, cmd.Env = h.Dir, h.Command().Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	return h.Launch(cmd).Wait()
}

const cannotSee = "belay cannot see who uses the volumes"

func TestBelayInAContainerTearsNothingDownUnderTheHost(t *testing.T) {
	for _, propagation := range []string{"private", "slave", "shared"} {
		t.Run(propagation, func(t *testing.T) {
			h := harness.New(t)
			h.Apply(claim("db", "") + user("db", "db"))
			path := h.Path("db", "v")
			plant(h, path)
			contained(h, propagation, "belay delete pod db --timeout=1s").Want(1, cannotSee, "--pid=host")
			wantCanary(t, path)

			outside := h.Dir + "/outside"
			h.OK("delete", "pod", "db")
			data, err := filepath.Glob(h.Root + "/volumes/dir/pvc-*")
			h.Must(err)
			bind(h, data[0], outside)
			contained(h, "private", "umount outside; belay volume destroy db --timeout=1s").Want(1, cannotSee)
			wantCanary(t, outside)
			h.Must(unix.Unmount(outside, 0))
			h.OK("volume", "destroy", "db")
			h.WantNothingLeft()
		})
	}
}

func TestBelayWhoseMountsLeaveItsContainerTearsNothingDown(t *testing.T) {
	h := harness.New(t)
	bind(h, h.Root, h.Root)
	h.Must(unix.Mount("", h.Root, "", unix.MS_SHARED, ""))
	h.Write("db.yaml", podWith("db", "emptyDir: {}"))
	contained(h, "shared", "belay apply -f db.yaml").Want(0)
	path := h.Path("db", "v")
	plant(h, path)
	contained(h, "shared", "belay delete pod db --timeout=1s").Want(1, cannotSee, "propagate")
	wantCanary(t, path)
	h.OK("delete", "pod", "db")
	h.WantNothingLeft()
}

func TestBelayInASystemContainerWorksAlsoAfterItsRestart(t *testing.T) {
	h := harness.New(t)
	h.Write("db.yaml", claim("db", "")+user("db", "db"))
	// As systemd would, it shares its mounts, and a driver's container has peers of them.
	const boot = "mount --make-rshared /; mkfifo up; unshare -m --propagation unchanged sh -c 'echo >up; exec sleep 600' & read x <up; rm up; "
	contained(h, "slave", boot+"belay apply -f db.yaml").Want(0)
	contained(h, "slave", boot+"belay delete pod db; belay volume destroy db").Want(0)
	h.WantNothingLeft()
}

func TestRootMovesIntoAContainerOnTheOperatorsWord(t *testing.T) {
	h := harness.New(t)
	h.Apply(podWith("db", "emptyDir: {}"))
	record := filepath.Join(h.Root, "sight.json")
	contained(h, "private", "belay delete pod db --timeout=1s").Want(1, "rm "+record)
	h.Must(os.Remove(record))
	contained(h, "private", "belay delete pod db").Want(0)
	h.WantNothingLeft()
}
