package doctor

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// serveApart serves from a mount namespace that shares the host's PID namespace.
func (h *host) serveApart(propagation uintptr, setUp func()) (serve *harness.Process) {
	h.apart(propagation, func() {
		setUp()
		serve = h.Serve()
	})
	return serve
}

func TestContainerWithTheRightOptionsHandsTheHostItsVolumes(t *testing.T) {
	h := newSharedHost(t)
	serve := h.serveApart(0, func() {})
	h.disk("mnt/ssd")
	h.Apply(h.pod("db", hostPath("mnt"), ""))
	h.wantCanary(h.Path("db", "v") + "/ssd")
	if log := serve.Stop().Stderr; strings.Contains(log, "container") {
		t.Error(log)
	}
}

func TestContainerThatCannotSeeTheHostsDiskWaits(t *testing.T) {
	h := newSharedHost(t)
	h.mkdir("mnt/ssd")
	h.mkdir("mnt/plain")
	h.inFstab("mnt/absent", "defaults")
	h.serveApart(0, func() {
		h.set("", unix.MS_PRIVATE)
		h.bind("mnt", "host", 0)
		h.bind("mnt/plain", "bound", 0)
	}).Await("-v " + h.Root + ":" + h.Root + ":rshared")
	h.disk("mnt/ssd")
	unseen := "mounted at " + h.at("mnt/ssd") + ", which belay cannot see"
	h.waiting(h.pod("at", hostPath("host/ssd"), ""), unseen, "rslave")
	h.waiting(h.pod("beneath", hostPath("host/ssd/pg"), ""), unseen)
	h.waiting(h.pod("above", hostPath("host"), ""), unseen)
	h.waiting(h.pod("fstab", hostPath("host/absent"), ""), "on the host, /etc/fstab")
	h.waiting(strings.Replace(h.pod("bound", hostPath("bound"), ""), "name:", required, 1), "not a mount point")
	h.Apply(h.pod("plain", hostPath("host/plain"), ""))
	h.unmount("mnt/ssd")
	h.wantAbsent("mnt/ssd/pg")
}

func TestContainerWithItsOwnPIDNamespaceSaysSo(t *testing.T) {
	h := newSharedHost(t)
	belay := h.Command()
	cmd := exec.Command("sh", "-c", "mount --make-rslave / && mount -t proc proc /proc && exec belay volume create data")
	cmd.Env, cmd.SysProcAttr = belay.Env, &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	h.Launch(cmd).Wait().Want(0, "--pid=host", ":rshared")
}
