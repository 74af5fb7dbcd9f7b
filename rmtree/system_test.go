//go:build system

package rmtree_test

import (
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestAsksNothingOfAHungOrDeadMount(t *testing.T) {
	sandbox.NeedRoot(t)
	eachScan(t, func(t *testing.T, remove func(string) error) {
		dir := tt.Enter(t, "tree/hung/", "tree/dead/", "tree/file", "tree/junk")
		hung, dead := fusetest.Mount(t, dir+"/tree/hung"), fusetest.Mount(t, dir+"/tree/dead")
		tt.Bind(t, "tree/hung/"+fusetest.File, "tree/file")
		hung.Swallow()
		dead.Kill()
		asked := hung.Requests()

		want := reasons{"tree/hung": rmtree.Mounted, "tree/dead": rmtree.Mounted, "tree/file": rmtree.Mounted}
		_, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{DryRun: true, Scan: rmtree.ScanNone})
		wantKept(t, err, want)
		wantKept(t, remove("tree"), want)
		for path := range want {
			wantKept(t, remove(path+"/"), reasons{path: rmtree.Mounted})
		}
		if more := hung.Requests() - asked; more > 0 {
			t.Errorf("the hung mount got %d requests", more)
		}
		if unix.Access("tree/junk", unix.F_OK) == nil {
			t.Error("tree/junk is still there")
		}
	})
}

func TestFilesystemThatGivesNoEntryType(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mke2fs", "mount")
	dir := tt.Enter(t, "disk/", "outside/canary")
	for _, args := range [][]string{{"mke2fs", "-q", "-O", "^filetype", "image", "8M"}, {"mount", "-o", "loop", "image", "disk"}} {
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", args[0], err, out)
		}
	}
	tt.Make(t, append(grid("disk/tree", 10, 20), "disk/tree/mount/")...)
	tt.Must(t, unix.Symlink(dir+"/outside", "disk/tree/link"))
	tt.Must(t, unix.Mkfifo("disk/tree/fifo", 0o600))
	tt.Bind(t, "outside", "disk/tree/mount")

	wantKept(t, removeUnscanned("disk/tree"), reasons{"disk/tree/mount": rmtree.Mounted})
	tt.Only(t, "disk/tree", "mount/canary")
}

func TestDirectoryOfAnotherUserStaysUnlessEmpty(t *testing.T) {
	sandbox.NeedRoot(t)
	tt.Enter(t, "tree/theirs/canary", "tree/empty/", "tree/junk")
	for _, dir := range []string{"tree/theirs", "tree/empty"} {
		tt.Must(t, unix.Chown(dir, 12345, 12345))
		tt.Must(t, unix.Chmod(dir, 0o700))
	}
	removeAsUser(t, "none", "tree", "kept tree/theirs: permission denied")
	tt.Only(t, "tree", "theirs/canary")
}
