//go:build system

package docker

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestHungDockerVolumeDelaysNoOtherRequest(t *testing.T) {
	sandbox.NeedRoot(t)
	h := served(t)
	dir := sandbox.Dir(t)
	filesystem := fusetest.Mount(t, dir)
	h.claimPath("hung", dir)
	path := h.ok("Mount", "hung", "a").Mountpoint
	container := h.contain(path)
	h.awaitSeen("hung")
	filesystem.Swallow()
	go h.post(t.Context(), "VolumeDriver.Mount", body("hung", "b")) //nolint:errcheck // it ends with belay
	h.belay.Await("not answer")
	if h.ok("Get", "hung").Volume.Mountpoint != path || h.ok("Path", "hung").Mountpoint != path || len(h.listed()) != 1 {
		t.Fatal("it is not shown where it is")
	}
	h.Write(h.use("db", "c")+"/file", "")
	h.ok("Unmount", "db", "c")
	h.ok("Remove", "db")
	h.belay.Kill()
	h.serve()
	container.Kill()
	h.awaitReleased("hung")
}

func TestRestartedContainerGetsANewMountForOneThatDied(t *testing.T) {
	sandbox.NeedRoot(t)
	h := served(t)
	dir := sandbox.Dir(t)
	filesystem := fusetest.Mount(t, dir)
	h.claimPath("db", dir)
	container := h.contain(h.ok("Mount", "db", "a").Mountpoint)
	filesystem.Kill()
	container.Kill()
	h.Must(unix.Unmount(dir, unix.MNT_DETACH))
	fusetest.Mount(t, dir)
	h.WantFile(h.ok("Mount", "db", "a").Mountpoint+"/"+fusetest.File, fusetest.Contents)
}

func TestRestartedContainerGetsAFailedDiskMountedAnew(t *testing.T) {
	sandbox.NeedRoot(t)
	h := served(t)
	canary := h.Write(h.use("db", "a", "class=disk", "size=64Mi")+"/canary", "alive")
	file, err := os.Open(canary)
	h.Must(err)
	const ext4Shutdown = 0x8004587d
	h.Must(unix.IoctlSetPointerInt(int(file.Fd()), ext4Shutdown, 0))
	h.Must(file.Close())
	h.ok("Mount", "db", "a")
	h.WantFile(canary, "alive")
}
