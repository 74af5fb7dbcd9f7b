//go:build system

package e2e

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestEmptyDirWithALimitHasRoomOnAFullHost(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	h.Must(os.Mkdir(h.Root, 0o700))
	h.Must(unix.Mount("tmpfs", h.Root, "tmpfs", 0, "size=40m"))
	apply := applying(h, limitedPod(1<<30), "1Gi does not fit")
	h.OK("delete", "pod", "web")
	apply.Wait().Want(1)

	const limit = 16 << 20
	h.Apply(limitedPod(limit))
	path := h.Path("web", "v")
	fillUp(t, h, h.Root+"/filler", 40<<20)
	equal(t, "bytes written and synced", fillUp(t, h, path+"/big", limit), limit)
	h.Must(os.Remove(h.Root + "/filler"))
	h.OK("delete", "pod", "web")
	h.WantNothingLeft()
}

func TestEmptyDirWithALimitIsWrittenOutWhereRoomCannotBeReserved(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	pool := h.Root + "/volumes/emptydir"
	h.Must(os.MkdirAll(pool, 0o700))
	image := h.Write("ext2.img", "")
	h.Must(os.Truncate(image, 32<<20))
	shell(h, "mkfs.ext4 -q -O ^extent,^64bit "+image).Wait().Want(0)
	shell(h, "mount -o loop "+image+" "+pool).Wait().Want(0)
	h.Apply(limitedPod(4 << 20))
	fillUp(t, h, pool+"/filler", 32<<20)
	equal(t, "bytes written and synced", fillUp(t, h, h.Path("web", "v")+"/big", 4<<20), 4<<20)
	h.OK("delete", "pod", "web")
}
