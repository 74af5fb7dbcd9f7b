package gc

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	tt "github.com/belay-storage/belay/test/treetest"
)

func TestUnmountKeepsAndNamesWhatAMountHid(t *testing.T) {
	tt.Enter(t, "data/canary", "tree/junk", "tree/db/base/wal", "tree/db/inner/file", "tree/config", "tree/empty/sub/",
		"tree/dev/", "tree/self/junk", "tree/self/volume/file")
	tt.Must(t, errors.Join(os.Symlink("/proc/self/fd", "tree/dev/fd"), unix.Mkfifo("tree/dev/initctl", 0o600)))
	tt.Bind(t, "tree/self", "tree/self")
	for _, dir := range []string{"tree/db/inner", "tree/db", "tree/empty", "tree/dev", "tree/self/volume"} {
		tt.Bind(t, "data", dir)
	}
	tt.Bind(t, "data/canary", "tree/config")

	removal := unmountAndRemove(t, "tree", reasons{"tree/db": HiddenFiles, "tree/config": HiddenFiles, "tree/self/volume": HiddenFiles})
	if message := removal.Kept[1].Message; !strings.Contains(message, "2 files, such as tree/db/base/wal") {
		t.Errorf("%q does not name the files", message)
	}
	wantMounted(t, os.Getpid())
	tt.Only(t, ".", "data/canary", "tree/db/base/wal", "tree/db/inner/file", "tree/config", "tree/self/volume/file")
	tt.Intact(t, "tree/db/base/wal", "tree/config")
}

func TestUnmountOfThePathItselfKeepsWhatItHid(t *testing.T) {
	tt.Enter(t, "point/canary")
	tt.Tmpfs(t, "point")
	unmountAndRemove(t, "point", reasons{"point": HiddenFiles})
	tt.Intact(t, "point/canary")
}

func TestNoPassCollectsFilesHiddenBeneathAMount(t *testing.T) {
	enterExpired(t, "dir/job/volume/canary", "dir/job/log", "data/")
	tt.Bind(t, "data", "dir/job/volume")
	for _, dryRun := range []bool{true, false, false} {
		collect(t, &Collector{Unmount: true, DryRun: dryRun}, outcomes{"job": Blocked}, reasons{"dir/job/volume": HiddenFiles})
	}
	tt.Must(t, unix.Unmount("dir/job/volume", 0))
	tt.Intact(t, "dir/job/volume/canary", "dir/job/log")
}

func TestFilesHiddenInsideATmpfsAreKept(t *testing.T) {
	enterExpired(t, "dir/job/", "data/")
	tt.Tmpfs(t, "dir/job", "volume/canary")
	tt.Bind(t, "data", "dir/job/volume")
	unmountAndRemove(t, "dir", reasons{"dir/job/volume": HiddenFiles})
	tt.Intact(t, "dir/job/volume/canary")

	tt.Make(t, "dir/other/tmp/")
	tt.Tmpfs(t, "dir/other/tmp", "volume/canary")
	tt.Bind(t, "data", "dir/other/tmp/volume")
	collect(t, &Collector{Unmount: true, Keep: []string{"job"}}, outcomes{"job": Excluded, "other": Blocked}, reasons{"dir/other/tmp/volume": HiddenFiles})
	wantMounted(t, os.Getpid(), "dir/job", "dir/other/tmp", "dir/other/tmp/volume")
}
