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

func TestGrowthTakesRoomFromTheTrash(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "resize2fs")
	t.Parallel()
	h := harness.New(t)
	smallPool(h, "128m")
	h.OK("volume", "create", "db", "--class", "disk", "--size", "32Mi")
	write(h, "db", "kept")
	discard(h, "old", "50M")
	h.Run("volume", "resize", "db", "200Mi").Want(1, "cannot grow")
	wantTrash(t, h, "old")
	h.OK("volume", "resize", "db", "100Mi")
	wantTrash(t, h)
	wantData(t, h, "db", "kept")
}

func TestTrashGivesWayToAThinVolumeBeforeItIsWritten(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	t.Parallel()
	h := harness.New(t)
	smallPool(h, "128m")
	h.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: thin}, provisioner: disk, parameters: {preallocate: "false"}}`)
	discard(h, "old", "50M")
	mount := func(name, size string) {
		h.OK("volume", "create", name, "--class", "thin", "--size", size)
		on(h, name, "true")
	}
	mount("fits", "16Mi")
	mount("never-fits", "256Mi")
	wantTrash(t, h, "old")
	mount("db", "100Mi")
	wantTrash(t, h)
}
