package mounts_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func TestAtAgreesWithTheTable(t *testing.T) {
	dir := scratch(t)
	const odd = "a b\t\n\\040#\xff (deleted)"
	oddDir := tmpfs(t, odd, dir, odd)
	bind(t, mkdir(t, oddDir, odd), mkdir(t, dir, "bound"))
	tmpfs(t, "", dir, "nameless")
	check(t, unix.Mount("flags", mkdir(t, dir, "flags"), "tmpfs",
		unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME|unix.MS_NODIRATIME|
			unix.MS_NOSYMFOLLOW|unix.MS_SYNCHRONOUS|unix.MS_DIRSYNC|unix.MS_LAZYTIME, "size=1m,mode=700"))
	check(t, unix.Mount("strict", mkdir(t, dir, "strict"), "tmpfs", unix.MS_STRICTATIME, ""))
	shared := tmpfs(t, "shared", dir, "shared")
	setFlags(t, shared, unix.MS_SHARED)
	setFlags(t, bind(t, shared, mkdir(t, dir, "slave")), unix.MS_SLAVE, unix.MS_SHARED)
	setFlags(t, tmpfs(t, "unbindable", dir, "unbindable"), unix.MS_UNBINDABLE)
	orphan := bind(t, touch(t, dir, "source"), touch(t, dir, "orphan"))
	check(t, os.Remove(filepath.Join(dir, "source")))
	bind(t, "/proc/self/ns/net", touch(t, dir, "netns"))
	tmpfs(t, "long", dir, strings.Repeat(strings.Repeat("x", 250)+"/", 12))

	if m := at(t, oddDir); m.Path != oddDir || m.Source != odd {
		t.Errorf("odd names: %+v", m)
	}
	if m := at(t, orphan); !m.Deleted || m.Root != "/source" {
		t.Errorf("deleted source: %+v", m)
	}
	table := read(t).Under(dir)
	if len(table) != 12 {
		t.Fatalf("%d mounts, want 12", len(table))
	}
	onEachKernel(t, func(t *testing.T, k kernel) {
		k.adopt(t)
		for _, want := range table {
			if got, isRoot, err := mounts.At(want.Path); got != want || !isRoot {
				t.Errorf("\n got %+v, %v, %v\nwant %+v", got, isRoot, err, want)
			}
		}
	})
}

func TestAtTellsAMountFromWhatIsOnIt(t *testing.T) {
	dir := scratch(t)
	same := mkdir(t, dir, "same")
	bind(t, same, same)
	link := filepath.Join(dir, "link")
	check(t, os.Symlink(same, link))
	onEachKernel(t, func(t *testing.T, k kernel) {
		k.adopt(t)
		for path, want := range map[string]struct {
			mount  string
			isRoot bool
		}{
			"/": {"/", true}, same: {same, true}, same + "//": {same, true}, link + "/.": {same, true},
			link: {dir, false}, link + "/": {dir, false}, touch(t, same, "file"): {same, false},
		} {
			if m, isRoot, err := mounts.At(path); m.Path != want.mount || isRoot != want.isRoot {
				t.Errorf("%s: got %s, %v, %v; want %v", path, m.Path, isRoot, err, want)
			}
		}
		for _, path := range []string{"", dir + "/missing"} {
			if _, _, err := mounts.At(path); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%q: %v", path, err)
			}
		}
	})
}

func TestOfFollowsTheDescriptor(t *testing.T) {
	onEachKernel(t, func(t *testing.T, k kernel) {
		k.adopt(t)
		dir := tmpfs(t, "lower", scratch(t), "m")
		file, err := os.Open(dir)
		check(t, err)
		defer file.Close()
		fd := int(file.Fd())
		tmpfs(t, "upper", dir)
		if m, isRoot, err := mounts.Of(fd); m.Source != "lower" || !isRoot {
			t.Errorf("hidden mount: %+v, %v, %v", m, isRoot, err)
		}
		check(t, unix.Unmount(dir, 0))
		check(t, unix.Unmount(dir, unix.MNT_DETACH))
		if _, _, err := mounts.Of(fd); !errors.Is(err, mounts.ErrUnlisted) {
			t.Errorf("detached mount: %v", err)
		}
		for _, bad := range []int{-1, unix.AT_FDCWD, 1 << 20} {
			if _, _, err := mounts.Of(bad); !errors.Is(err, unix.EBADF) {
				t.Errorf("descriptor %d: %v", bad, err)
			}
		}
	})
}

func TestOfWorksBeyondTheLongestPath(t *testing.T) {
	dir := scratch(t)
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	check(t, err)
	name := strings.Repeat("x", 255)
	for range 20 {
		check(t, unix.Mkdirat(fd, name, 0o755))
		child, err := unix.Openat(fd, name, unix.O_PATH|unix.O_CLOEXEC, 0)
		check(t, errors.Join(err, unix.Close(fd)))
		fd = child
	}
	defer unix.Close(fd)
	if m, isRoot, err := mounts.Of(fd); m.Path != dir || isRoot {
		t.Errorf("got %+v, %v, %v", m, isRoot, err)
	}
}

func TestHoldingIgnoresAMountOverTheRoot(t *testing.T) {
	dir := scratch(t)
	kernel(func() error { return unix.Unshare(unix.CLONE_NEWNS) }).adopt(t)
	tmpfs(t, "over", "/")
	for _, path := range []string{"/", dir} {
		if got, _ := read(t).Holding(path); got != at(t, path) {
			t.Errorf("%s: got %+v, but the kernel says %+v", path, got, at(t, path))
		}
	}
	if m, ok := read(t).Holding("relative"); ok {
		t.Errorf("a relative path is on %+v", m)
	}
}
