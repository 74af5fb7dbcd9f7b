package mounts_test

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestIndexKnowsOfMountsThatArriveIndirectly(t *testing.T) {
	dir, x := scratch(t), newIndex(t)
	setFlags(t, dir, unix.MS_SHARED)
	tree, copied := tmpfs(t, "tree", dir, "tree"), mkdir(t, dir, "copied")
	tmpfs(t, "child", tree, "child")
	wantAsTheTable(t, x, dir)

	detached, err := unix.OpenTree(unix.AT_FDCWD, tree, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	check(t, err)
	defer unix.Close(detached)
	check(t, unix.MoveMount(detached, "", unix.AT_FDCWD, copied, unix.MOVE_MOUNT_F_EMPTY_PATH))
	wantAsTheTable(t, x, copied)

	// A driver in a container mounts in a namespace of its own.
	driver, propagated := newThread(t), mkdir(t, dir, "propagated")
	check(t, driver.do(func() error { return unix.Unshare(unix.CLONE_NEWNS) }))
	check(t, driver.do(func() error { return unix.Mount(tree, propagated, "", unix.MS_BIND|unix.MS_REC, "") }))
	if under := read(t).Under(propagated); len(under) != 2 {
		t.Fatalf("the mounts did not propagate: %+v", under)
	}
	wantAsTheTable(t, x, propagated)
}
