package rmtree_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestKeepsEveryKindOfMountAndRemovesTheRest(t *testing.T) {
	eachScan(t, func(t *testing.T, remove func(string) error) {
		tt.Enter(t, "data/canary", "tree/a/other/", "tree/a/junk", "tree/same/", "tree/file", "tree/stack/", "tree/junk/junk")
		tt.Tmpfs(t, "tree/a/other", "canary")
		tt.Bind(t, "data", "tree/same")
		tt.Bind(t, "data/canary", "tree/file")
		tt.Tmpfs(t, "tree/stack", "lower")
		tt.Tmpfs(t, "tree/stack", "upper")

		wantKept(t, remove("tree"), reasons{
			"tree/a/other": rmtree.Mounted, "tree/same": rmtree.Mounted, "tree/file": rmtree.Mounted, "tree/stack": rmtree.Mounted,
		})
		tt.Only(t, "tree", "a/other/canary", "same/canary", "file", "stack/upper")
		tt.Must(t, unix.Unmount("tree/stack", 0))
		tt.Intact(t, "data/canary", "tree/a/other/canary", "tree/stack/lower")
	})
}

func TestKeepsAPathThatIsItselfAMount(t *testing.T) {
	eachScan(t, func(t *testing.T, remove func(string) error) {
		tt.Enter(t, "data/canary", "bind/", "file", "self/canary")
		tt.Bind(t, "data", "bind")
		tt.Bind(t, "data/canary", "file")
		tt.Bind(t, "self", "self")
		for _, path := range []string{"bind", "bind/", "file", "self"} {
			wantKept(t, remove(path), reasons{strings.TrimSuffix(path, "/"): rmtree.Mounted})
		}
		tt.Intact(t, "data/canary", "self/canary")
	})
}

func TestKeepsAMountAtTheBottomOfADeepTree(t *testing.T) {
	eachScan(t, func(t *testing.T, remove func(string) error) {
		tt.Enter(t, "tree/", "data/canary")
		bottom := descend(t, "tree", 3000)
		defer unix.Close(bottom)
		tt.Bind(t, "data", fmt.Sprint("/proc/self/fd/", bottom))
		wantKept(t, remove("tree"), reasons{"tree" + strings.Repeat("/d", 3000): rmtree.Mounted})
		tt.Intact(t, "data/canary")
	})
}

func TestKeepsAMountPointOfAnotherNamespace(t *testing.T) {
	dir := tt.Enter(t, "tree/a b/volume/beneath", "tree/junk")
	tt.Tmpfs(t, "tree/a b/volume", "canary")
	pid, stop := tt.Container(t, "tree/a b/volume")

	for _, path := range []string{"tree", "tree/a b/volume"} {
		err := rmtree.Remove(path)
		wantKept(t, err, reasons{"tree/a b/volume": rmtree.MountedElsewhere})
		kept, _ := errors.AsType[*rmtree.KeptError](err)
		if h := kept.Holder; h.PID != pid || h.MountPoint != dir+"/tree/a b/volume" || h.Command == "" ||
			!strings.Contains(err.Error(), fmt.Sprint("process ", pid)) {
			t.Errorf("%v: the holder is %+v, want process %d", err, h, pid)
		}
	}
	tt.Intact(t, fmt.Sprintf("/proc/%d/root%s/tree/a b/volume/canary", pid, dir))
	tt.Only(t, "tree", "a b/volume/beneath")

	stop()
	tt.Must(t, rmtree.Remove("tree"))
	tt.Only(t, ".")
}

func TestKeepsTheSourceOfABind(t *testing.T) {
	for _, where := range []string{"here", "in another namespace"} {
		t.Run(where, func(t *testing.T) {
			dir := tt.Enter(t, "tree/source/sub/canary", "tree/source2/junk", "tree/hosts", "view/", "hosts")
			tt.Bind(t, "tree/source", "view")
			tt.Bind(t, "tree/hosts", "hosts")
			pid := 0
			if where != "here" {
				pid, _ = tt.Container(t, "view", "hosts")
			}
			wantKept(t, rmtree.Remove("tree"), reasons{"tree/source": rmtree.MountSource, "tree/hosts": rmtree.MountSource})

			err := rmtree.Remove("tree/source")
			wantKept(t, err, reasons{"tree/source": rmtree.MountSource})
			if h := rmtree.Kept(err)[0].Holder; h.PID != pid || h.MountPoint != dir+"/view" {
				t.Errorf("the holder is %+v, want process %d", h, pid)
			}
			tt.Only(t, "tree", "source/sub/canary", "hosts")

			// To name something inside a source is to ask for just that.
			tt.Must(t, rmtree.Remove("tree/source/sub"))
			tt.Must(t, removeUnscanned("tree"))
			if _, err := os.Lstat("tree"); err == nil {
				t.Error("the tree is still there")
			}
		})
	}
}

func TestKeepsTheLayersOfAnOverlay(t *testing.T) {
	dir := tt.Enter(t, "tree/low:er/one", "tree/lower 2/two", "tree/upper/", "tree/work/", "tree/junk", "merged/")
	t.Chdir("tree")
	options := strings.ReplaceAll(`lowerdir=@/low\:er:@/lower 2,upperdir=@/upper,workdir=@/work`, "@", dir+"/tree")
	if err := unix.Mount("overlay", "../merged", "overlay", 0, options); err != nil {
		sandbox.Skip(t, "cannot mount an overlay: "+err.Error())
	}
	t.Chdir(dir)
	tt.Make(t, "merged/three")
	wantKept(t, rmtree.Remove("tree"), reasons{
		"tree/low:er": rmtree.MountSource, "tree/lower 2": rmtree.MountSource,
		"tree/upper": rmtree.MountSource, "tree/work": rmtree.MountSource,
	})
	tt.Intact(t, "tree/low:er/one", "tree/lower 2/two", "tree/upper/three")
}

func TestFindsMountsByIdentityWhateverThePath(t *testing.T) {
	tt.Enter(t, "disk/kubelet/pod/volume/beneath", "disk/kubelet/pod/source/canary", "disk/kubelet/pod/junk", "alias/", "view/")
	tt.Bind(t, "disk/kubelet", "alias")
	tt.Must(t, os.Symlink("alias", "link"))
	tt.Tmpfs(t, "disk/kubelet/pod/volume")
	tt.Bind(t, "disk/kubelet/pod/source", "view")
	wantKept(t, rmtree.Remove("link/pod"), reasons{"link/pod/volume": rmtree.MountedElsewhere, "link/pod/source": rmtree.MountSource})
	tt.Only(t, "alias", "pod/volume/beneath", "pod/source/canary")
}

func TestPropagationTwinsAreOneMount(t *testing.T) {
	dir := tt.Enter(t, "disk/kubelet/pod/volume/", "alias/")
	tt.Share(t, dir)
	tt.Bind(t, "disk/kubelet", "alias")
	tt.Container(t)
	tt.Tmpfs(t, "alias/pod/volume", "canary")
	for _, path := range []string{"alias/pod", "disk/kubelet/pod"} {
		wantKept(t, rmtree.Remove(path), reasons{path + "/volume": rmtree.Mounted})
	}
	tt.Intact(t, "alias/pod/volume/canary")
	tt.Must(t, unix.Unmount("alias/pod/volume", 0))
	tt.Must(t, rmtree.Remove("alias/pod"))
	tt.Only(t, "disk", "kubelet/")
}

func TestUnrelatedMountsKeepNothing(t *testing.T) {
	tt.Enter(t, "tree/same-path/junk", "tree/was-source/", "other/", "view/", "view2/")
	tt.Tmpfs(t, "other", "tree/same-path/canary")
	tt.Bind(t, "other/tree/same-path", "view")
	tt.Bind(t, "tree/was-source", "view2")
	tt.Must(t, os.Remove("tree/was-source"))
	tt.Make(t, "tree/was-source/junk")
	tt.Must(t, rmtree.Remove("tree"))
	tt.Intact(t, "view/canary")
}

func TestCompleteScanDeletesNothingOnIgnorance(t *testing.T) {
	tt.Enter(t, "tree/canary", "proc/")
	tt.Tmpfs(t, "/proc")
	_, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{Scan: rmtree.ScanComplete})
	_, missingErr := rmtree.RemoveContext(t.Context(), "missing", rmtree.Options{Scan: rmtree.ScanComplete})
	bestEffortErr := rmtree.Remove("proc")
	tt.Must(t, errors.Join(unix.Unmount("/proc", 0), missingErr, bestEffortErr))
	wantKept(t, err, reasons{"tree": rmtree.Unchecked})
	tt.Only(t, ".", "tree/canary")

	_, err = rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{Scan: rmtree.ScanComplete})
	tt.Must(t, err)
	tt.Only(t, ".")
}

func TestUnknownScanIsRefused(t *testing.T) {
	tt.Enter(t, "tree/canary")
	if _, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{Scan: 7}); !errors.Is(err, unix.EINVAL) {
		t.Errorf("got %v, want EINVAL", err)
	}
	tt.Intact(t, "tree/canary")
}

func TestUserWhoCannotInspectOthersStillSeesTheirMounts(t *testing.T) {
	tt.Enter(t, "tree/volume/", "tree/junk")
	tt.Tmpfs(t, "tree/volume")
	pid, _ := tt.Container(t, "tree/volume")
	removeAsUser(t, "complete scan", "tree", "cannot tell")
	tt.Intact(t, "tree/junk")
	removeAsUser(t, "none", "tree", fmt.Sprint("process ", pid))
	tt.Only(t, "tree", "volume/")
}
