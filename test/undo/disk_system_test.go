//go:build system

package undo

import (
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestDiskComesBackUntilAReserveNeedsItsRoom(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	smallPool(h, "128m")
	create := func(name, size string) harness.Result {
		return h.Run("volume", "create", name, "--class", "disk", "--size", size)
	}
	for _, name := range []string{"older", "newer"} {
		create(name, "40Mi").Want(0)
		write(h, name, name)
		h.OK("volume", "destroy", name)
	}
	create("huge", "200Mi").Want(1, "does not fit")
	h.Run("delete", "claim", "huge")
	wantTrash(t, h, "newer", "older")
	create("large", "60Mi").Want(0)
	wantTrash(t, h, "newer")
	h.OK("volume", "undelete", "newer")
	wantData(t, h, "newer", "newer")
}
