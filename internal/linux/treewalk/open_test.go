package treewalk

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestOpenDirOpensOnlyPlainDirectoriesOnAnyKernel(t *testing.T) {
	tt.Enter(t, "dir/", "mount/", "file")
	tt.Tmpfs(t, "mount")
	tt.Must(t, os.Symlink("dir", "link"))
	defer func(was func() bool) { triggersAutomounts = was }(triggersAutomounts)
	for _, old := range []bool{false, true} {
		triggersAutomounts = func() bool { return old }
		for name, want := range map[string]error{
			"dir": nil, "mount": unix.EXDEV, "file": unix.ENOTDIR, "link": unix.ENOTDIR, "missing": unix.ENOENT,
		} {
			fd, err := OpenDir(unix.AT_FDCWD, name)
			if err == nil {
				unix.Close(fd)
			}
			if !errors.Is(err, want) {
				t.Errorf("%s, on an old kernel %t: got %v, want %v", name, old, err, want)
			}
		}
	}
}

func TestKernelReleasesAreComparedAsNumbers(t *testing.T) {
	for release, want := range map[string]bool{
		"5.10.0-28-amd64": true, "5.19": true, "6.9.1": true, "6.17.13": true, "": true, "6.18.0-rc1": false, "7.0": false,
	} {
		if got := olderThan(release, 6, 18); got != want {
			t.Errorf("%q: got %t, want %t", release, got, want)
		}
	}
}
