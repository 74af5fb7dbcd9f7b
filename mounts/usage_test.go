package mounts_test

import (
	"context"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func usage(t failer) *mounts.Usage {
	t.Helper()
	u, err := mounts.ScanUsage(context.Background())
	check(t, err)
	check(t, u.Incomplete)
	return u
}

func wantUse(t *testing.T, uses []mounts.Use, pid int, kind mounts.UseKind) {
	t.Helper()
	if !slices.ContainsFunc(uses, func(u mounts.Use) bool { return u.Process.PID == pid && u.Kind == kind }) {
		t.Errorf("no %s of process %d among %v", kind, pid, uses)
	}
}

func openFile(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func TestUsageNamesEachKindOfHolder(t *testing.T) {
	dir := scratch(t)
	tree := mkdir(t, dir, "tree")
	view := bind(t, tree, mkdir(t, dir, "view"))
	file := openFile(t, touch(t, view, "odd \nname"))
	opener := spawn(t, "wait", mkdir(t, view, "cwd"), file).Process.Pid
	mapper := spawn(t, "map", "/", file).Process.Pid
	jailed := spawn(t, "chroot", mkdir(t, view, "jail")).Process.Pid
	headless := spawn(t, "lose-leader", mkdir(t, view, "headless")).Process.Pid
	file.Close()
	self, err := os.Executable()
	check(t, err)

	u := usage(t)
	wantUse(t, u.Of(placeOf(t, tree)), opener, mounts.OpenFile)
	wantUse(t, u.Of(placeOf(t, tree+"/cwd")), opener, mounts.WorkingDirectory)
	wantUse(t, u.Of(placeOf(t, tree+"/jail")), jailed, mounts.RootDirectory)
	wantUse(t, u.Of(placeOf(t, tree+"/headless")), headless, mounts.WorkingDirectory)
	wantUse(t, u.Of(placeOf(t, self)), os.Getpid(), mounts.Executable)
	wantUse(t, u.OfMount(at(t, view)), opener, mounts.OpenFile)
	if uses := slices.Concat(u.Of(placeOf(t, mkdir(t, dir, "tre"))), u.OfMount(at(t, dir)), u.OfBlockDevice(0)); len(uses) > 0 {
		t.Errorf("unused, but held by %v", uses)
	}
	// Without map_files, a mapping is placed by its name in its process's namespace.
	wantUse(t, u.Of(placeOf(t, file.Name())), mapper, mounts.MappedFile)
}

func TestUsageFindsAWriterOnADetachedMount(t *testing.T) {
	held := at(t, tmpfs(t, "held", scratch(t), "held"))
	file := openFile(t, touch(t, held.Path, "file"))
	check(t, unix.Unmount(held.Path, unix.MNT_DETACH))
	opener, mapper := spawn(t, "wait", "/", file), spawn(t, "map", "/", file)
	if copies := scan(t).MountsOf(held.Origin()); len(copies) > 0 {
		t.Fatalf("still mounted: %+v", copies)
	}
	uses := usage(t).Of(held.Origin())
	wantUse(t, uses, opener.Process.Pid, mounts.OpenFile)
	wantUse(t, uses, mapper.Process.Pid, mounts.MappedFile)
}
