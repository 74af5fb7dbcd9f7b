package gc

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestMain(m *testing.M) { tt.Main(m) }

type reasons map[string]rmtree.Reason

func wantKept(t *testing.T, kept []Kept, want reasons) {
	t.Helper()
	got := reasons{}
	for _, k := range kept {
		got[k.Path] = k.Reason
	}
	if !maps.Equal(got, want) || len(kept) != len(want) {
		t.Fatalf("kept %+v, want %v", kept, want)
	}
}

// mountedIn returns the mount points beneath the working directory, as a process sees them.
func mountedIn(t *testing.T, pid int) (paths []string) {
	t.Helper()
	dir, err := os.Getwd()
	tt.Must(t, err)
	table, err := mounts.ReadPID(pid)
	tt.Must(t, err)
	for _, m := range table {
		if path, ok := strings.CutPrefix(m.Path, dir+"/"); ok {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

func wantMounted(t *testing.T, pid int, want ...string) {
	t.Helper()
	if got := mountedIn(t, pid); !slices.Equal(got, want) {
		t.Fatalf("process %d has the mounts %q, want %q", pid, got, want)
	}
}

// unmountAndRemove checks that a dry run changes no mount and foresees what is
// kept and removed, and then makes the real run.
func unmountAndRemove(t *testing.T, path string, want reasons) Removal {
	t.Helper()
	before := mountedIn(t, os.Getpid())
	foreseen, err := Remove(t.Context(), path, RemoveOptions{Unmount: true, Options: rmtree.Options{DryRun: true}})
	tt.Must(t, err)
	wantKept(t, foreseen.Kept, want)
	wantMounted(t, os.Getpid(), before...)

	removal, err := Remove(t.Context(), path, RemoveOptions{Unmount: true})
	tt.Must(t, err)
	wantKept(t, removal.Kept, want)
	if !slices.Equal(foreseen.Unmounted, removal.Unmounted) {
		t.Errorf("foresaw unmounting %q, but unmounted %q", foreseen.Unmounted, removal.Unmounted)
	}
	if foreseen.Files != removal.Files || foreseen.Dirs != removal.Dirs {
		t.Errorf("foresaw %+v, but the result is %+v", foreseen, removal)
	}
	return removal
}

func workIn(t *testing.T, dir string) (pid int, stop func()) {
	return tt.Idle(t, func(cmd *exec.Cmd) { cmd.Dir = dir })
}

func TestUnmountClearsNestedStackedAndHiddenMounts(t *testing.T) {
	tt.Enter(t, "data/canary", "tree/a b/", "tree/stack/", "tree/cover/hidden/", "tree/file", "tree/source/junk", "tree/view/")
	tt.Tmpfs(t, "tree/a b", "inner/")
	tt.Bind(t, "data", "tree/a b/inner")
	tt.Bind(t, "data", "tree/stack")
	tt.Tmpfs(t, "tree/stack")
	tt.Bind(t, "data", "tree/cover/hidden")
	tt.Tmpfs(t, "tree/cover")
	tt.Must(t, os.Truncate("tree/file", 0))
	tt.Bind(t, "data/canary", "tree/file")
	tt.Bind(t, "tree/source", "tree/view")
	tt.Bind(t, "tree", "tree")

	unmountAndRemove(t, "tree/", nil)
	wantMounted(t, os.Getpid())
	tt.Only(t, ".", "data/canary")
	tt.Intact(t, "data/canary")
}

func TestUnmountFollowsNoSymlink(t *testing.T) {
	tt.Enter(t, "outside/mount/", "tree/")
	tt.Tmpfs(t, "outside/mount", "canary")
	tt.Must(t, os.Symlink("outside", "link"))
	tt.Must(t, os.Symlink("../outside/mount", "tree/link"))
	unmountAndRemove(t, "link/", nil)
	unmountAndRemove(t, "tree", nil)
	unmountAndRemove(t, "missing/tree", nil)
	tt.Only(t, ".", "outside/mount/canary")
}

func TestBusyMountStaysWithItsHolderNamed(t *testing.T) {
	tt.Enter(t, "tree/outer/", "tree/idle/", "tree/junk")
	tt.Tmpfs(t, "tree/outer", "busy/", "canary")
	tt.Tmpfs(t, "tree/outer/busy", "canary")
	tt.Tmpfs(t, "tree/idle")
	pid, stop := workIn(t, "tree/outer/busy")

	kept := unmountAndRemove(t, "tree", reasons{"tree/outer/busy": Busy}).Kept[0]
	if kept.PID != pid || !strings.Contains(kept.Message, fmt.Sprint("pid ", pid)) {
		t.Errorf("%+v does not name process %d", kept, pid)
	}
	tt.Only(t, "tree", "outer/canary", "outer/busy/canary")
	stop()
	unmountAndRemove(t, "tree", nil)
	tt.Only(t, ".")
}

// sharedHost makes "host" a shared mount with another, and a stack of two, in it.
func sharedHost(t *testing.T) {
	tt.Share(t, tt.Enter(t, "host/", "tree/host/"))
	tt.Tmpfs(t, "host", "sub/", "stack/")
	tt.Tmpfs(t, "host/sub", "canary")
	tt.Tmpfs(t, "host/stack")
	tt.Tmpfs(t, "host/stack", "canary")
}

var hostMounts = []string{"host", "host/stack", "host/stack", "host/sub"}

func TestUnmountDoesNotSpreadThroughARecursiveBind(t *testing.T) {
	for _, path := range []string{"tree", "tree/host"} {
		sharedHost(t)
		tt.Bind(t, "host", "tree/host")
		unmountAndRemove(t, path, nil)
		wantMounted(t, os.Getpid(), hostMounts...)
		tt.Intact(t, "host/sub/canary", "host/stack/canary")
	}
}

func TestUnmountTakesTheCopiesInOtherNamespacesAndNothingElse(t *testing.T) {
	sharedHost(t)
	pid, _ := tt.Container(t)
	tt.Bind(t, "host", "tree/host")
	unmountAndRemove(t, "tree", nil)
	wantMounted(t, os.Getpid(), hostMounts...)
	wantMounted(t, pid, hostMounts...)
	tt.Only(t, ".", "host/sub/canary", "host/stack/canary")
}

func TestUnmountInsideARecursiveBindLeavesTheOriginal(t *testing.T) {
	sharedHost(t)
	tt.Bind(t, "host", "tree/host")
	before := mountedIn(t, os.Getpid())
	for _, path := range []string{"tree/host/sub", "tree/host/stack"} {
		unmountAndRemove(t, path, reasons{path: Propagates})
	}
	wantMounted(t, os.Getpid(), before...)
	tt.Intact(t, "host/sub/canary", "host/stack/canary")
}

func TestUnmountLeavesTheMountThatASlaveHasInItsPlace(t *testing.T) {
	tt.Share(t, tt.Enter(t, "disk/tree/volume/", "slave/"))
	tt.Tmpfs(t, "disk/tree/volume")
	tt.Must(t, unix.Mount("disk", "slave", "", unix.MS_BIND, ""))
	tt.Must(t, unix.Mount("", "slave", "", unix.MS_SLAVE, ""))
	tt.Tmpfs(t, "slave/tree/volume", "canary")
	removal, err := Remove(t.Context(), "disk/tree", RemoveOptions{Unmount: true})
	tt.Must(t, err)
	tt.Intact(t, "slave/tree/volume/canary")
	wantKept(t, removal.Kept, reasons{"disk/tree/volume": Propagates})
}

func TestStackedMountThatWouldSpreadOutsideStays(t *testing.T) {
	tt.Share(t, tt.Enter(t, "data/", "tree/view/"))
	tt.Bind(t, "data", "tree/view")
	tt.Tmpfs(t, "data", "canary")
	unmountAndRemove(t, "tree", reasons{"tree/view": Propagates})
	tt.Intact(t, "data/canary")
}

func TestUnmountLeavesWhatABindOutsideShows(t *testing.T) {
	tt.Share(t, tt.Enter(t, "tree/source/volume/", "tree/point/", "view/", "view2/"))
	tt.Bind(t, "tree/source", "view")
	tt.Bind(t, "tree/point", "view2")
	tt.Tmpfs(t, "tree/source/volume", "canary")
	tt.Tmpfs(t, "tree/point", "canary")
	unmountAndRemove(t, "tree", reasons{"tree/source": rmtree.MountSource, "tree/point": rmtree.MountSource})
	tt.Intact(t, "view/volume/canary", "view2/canary")
}

func TestUnmountLeavesAPrivateCopyAndItsMountPoint(t *testing.T) {
	tt.Enter(t, "tree/volume/")
	tt.Tmpfs(t, "tree/volume")
	pid, _ := tt.Container(t)
	if kept := unmountAndRemove(t, "tree", reasons{"tree/volume": rmtree.MountedElsewhere}).Kept[0]; kept.PID != pid {
		t.Errorf("%+v does not name process %d", kept, pid)
	}
	wantMounted(t, pid, "tree/volume")
}

func TestMountThatCoversTheOnePlannedIsNotUnmounted(t *testing.T) {
	tt.Enter(t, "tree/volume/")
	tt.Tmpfs(t, "tree/volume")
	at, err := unix.Open(".", unix.O_PATH|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	defer unix.Close(at)
	plan, err := planFor(t.Context(), at, "", "tree")
	tt.Must(t, err)
	tt.Tmpfs(t, "tree/volume", "canary")
	_, kept := plan.run(t.Context(), false)
	wantKept(t, kept, reasons{"tree/volume": rmtree.Failed})
	tt.Intact(t, "tree/volume/canary")

	tt.Must(t, unix.Unmount("tree/volume", 0))
	tt.Must(t, unix.Unmount("tree/volume", 0))
	_, kept = plan.run(t.Context(), false)
	wantKept(t, kept, nil)
}
