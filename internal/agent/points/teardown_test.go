package points

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestTeardownOfMissingPointSucceeds(t *testing.T) {
	f := setUp(t)
	if found := f.loosen(other); len(found) > 0 {
		t.Error(found)
	}
	_, err := f.ClearObstacles(t.Context(), other)
	must(t, err)
	f.clearPoint(other)
}

func TestTeardownUnmountsOnlySubPaths(t *testing.T) {
	f := setUp(t)
	file := f.write(f.tmpfs(f.tmpfs(f.target)+"/dir/inner") + "/file")
	seen := f.finish(withSubPaths("dir"), node.Healthy)

	stop := f.start(func(cmd *exec.Cmd) { cmd.Dir = target.SubPath(f.root, "dir") })
	_, err := f.UnmountExtras(t.Context(), target)
	f.wantBusy(err)
	stop()
	if found := f.loosen(target); len(found) != 2 || found[0] != seen.Filesystem {
		t.Errorf("found %+v beside %+v", found, seen)
	}
	_, err = f.ClearObstacles(t.Context(), target)
	must(t, err)
	_, err = f.Clear(t.Context(), target)
	f.wantBusy(err, f.target)
	f.wantMounts(target.Dir(f.root), 2)
	f.wantCanary(file)
	if data, _ := ReadMarker(f.root, target); string(data) != marker {
		t.Errorf("the marker is %q", data)
	}
}

func TestLeftoversThatHoldNothingAreNotQuarantined(t *testing.T) {
	f := setUp(t)
	f.mkdir(f.staging + "/a/b/c")
	must(t, os.Symlink(f.write(sandbox.Dir(t)+"/file"), f.target))
	must(t, os.WriteFile(target.SubPath(f.root, "x"), nil, 0o600))
	quarantined := f.clearPoint(staging) + f.clearPoint(target)
	if entries, _ := names(f.root + "/quarantine"); len(entries) > 0 || quarantined != "" {
		t.Error(entries, quarantined)
	}
}

func TestFilesUnderMountPointAreQuarantinedWhole(t *testing.T) {
	f := setUp(t)
	f.write(f.target + "/base/file")
	f.mkdir(f.target + "/empty")
	dir := f.clearPoint(target)
	f.wantCanary(dir + "/mount/base/file")
	_, err := os.Stat(dir + "/mount/empty")
	must(t, err)
	note, _ := os.ReadFile(dir + "/" + noteName)
	if text := string(note); !strings.Contains(text, "vol-7") || !strings.Contains(text, target.Dir(f.root)) || strings.Contains(text, "hunter2") {
		t.Errorf("the note is %q", text)
	}
}

func TestClearFollowsNoLink(t *testing.T) {
	f := setUp(t)
	outside := f.mkdir(sandbox.Dir(t) + "/empty")
	must(t, os.Symlink(filepath.Dir(outside), f.staging+"/link"))
	if _, err := os.Readlink(f.clearPoint(staging) + "/mount/link"); err != nil {
		t.Error(err)
	}
	_, err := os.Stat(outside)
	must(t, err)
}

func TestUnblockQuarantinesOnlyInTargets(t *testing.T) {
	f := setUp(t)
	f.write(f.target + "/file")
	f.write(f.staging + "/file")
	dir, err := f.ClearObstacles(t.Context(), target)
	must(t, err)
	f.wantCanary(dir + "/mount/file")
	f.wantGone(f.target + "/file")
	_, err = f.ClearObstacles(t.Context(), staging)
	must(t, err)
	f.wantCanary(f.staging + "/file")
}

func TestFullDiskStopsNeitherPrepareNorClear(t *testing.T) {
	dir := sandbox.Dir(t)
	must(t, unix.Mount("full", dir, "tmpfs", 0, "size=64k,nr_inodes=32"))
	f := setUpIn(t, dir)
	must(t, f.CheckUsersVisible()) // as at every start
	f.write(f.target + "/file")
	for i := 0; os.Mkdir(dir+"/"+strconv.Itoa(i), 0o700) == nil; i++ {
		continue
	}
	must(t, f.Prepare(t.Context(), staging, []byte("new")))
	if data, _ := ReadMarker(f.root, staging); string(data) != marker {
		t.Errorf("the marker is %q", data)
	}
	f.wantCanary(f.clearPoint(target) + "/file")
}

func TestNothingThatHoldsAMountIsMoved(t *testing.T) {
	f := setUp(t)
	f.write(f.target + "/a")
	file := f.write(f.bind(sandbox.Dir(t), f.target+"/deep/inner") + "/file")
	_, err := f.Clear(t.Context(), target)
	f.wantBusy(err, f.target+"/deep/inner")
	_, err = f.ClearObstacles(t.Context(), target)
	must(t, err)
	f.wantCanary(file)
}

func TestClearWaitsForMountInAnotherNamespace(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	stop := f.start(privately)
	f.unmount(f.target)
	_, err := f.Clear(t.Context(), target)
	f.wantBusy(err, "cat (pid", f.target)
	stop()
	f.clearPoint(target)
}

func TestAnotherRootDoesNotHoldUpTeardown(t *testing.T) {
	f, second := setUp(t), setUp(t)
	source := sandbox.Dir(t)
	f.bind(source, f.staging)
	f.bind(source, second.staging)
	filesystems := f.loosen(staging)
	f.unmount(f.staging)
	must(t, f.isFree(filesystems, false))
	f.clearPoint(staging)
	f.wantMounts(second.staging, 1)
}

func TestSweepSortsStrays(t *testing.T) {
	f := setUp(t)
	f.mkdir(f.root + "/staging/empty/a")
	f.write(f.root + "/workloads/files/file")
	kept := f.write(f.tmpfs(f.root+"/workloads/held/a") + "/file")
	first, err := f.Sweep(t.Context())
	must(t, err)
	second, err := f.Sweep(t.Context())
	must(t, err)
	if len(first) != 2 || !slices.Equal(second, first[1:]) {
		t.Errorf("first %q, then %q", first, second)
	}
	f.wantGone(f.root + "/staging/empty")
	f.wantCanary(kept)
	moved, _ := names(f.root + "/quarantine")
	f.wantCanary(f.root + "/quarantine/" + moved[0] + "/files/file")
	if points, _ := Points(f.root); !slices.Equal(points, []layout.Point{staging, target}) {
		t.Error(points)
	}
}

func TestFreeCountsMountsThatNoRecordExplains(t *testing.T) {
	f := setUp(t)
	disk := f.tmpfs(sandbox.Dir(t))
	f.bind(f.mkdir(disk+"/volume"), f.staging)
	f.bind(f.mkdir(disk+"/volume2"), sandbox.Dir(t))
	filesystems := f.loosen(staging)
	stopPeer := f.start(asPeer)
	twin := sandbox.Dir(t)
	must(t, unix.Mount(f.root, twin, "", unix.MS_BIND|unix.MS_REC, ""))
	must(t, f.isFree(filesystems, true))
	f.wantBusy(f.isFree(filesystems, false), f.staging)
	stopPeer()

	stray := f.bind(f.mkdir(f.staging+"/sub"), sandbox.Dir(t))
	f.wantBusy(f.isFree(filesystems, true), stray)
	stop := f.start(privately)
	f.unmount(stray)
	f.wantBusy(f.isFree(filesystems, true), stray, "cat (pid")
	f.unmount(f.staging)
	f.wantBusy(f.isFree(filesystems, false), "cat (pid")
	stop()
	must(t, f.isFree(filesystems, false))
}

func TestFreeBeforeUnstagePassesOverDriversOwnMount(t *testing.T) {
	f := setUp(t)
	own := f.tmpfs(sandbox.Dir(t))
	f.bind(own, f.target)
	filesystems := f.loosen(target)
	f.unmount(f.target)
	must(t, f.isFree(filesystems, true))
	f.wantBusy(f.isFree(filesystems, false), own)
}

func TestFreeIgnoresWhatTookOverTheDeviceNumber(t *testing.T) {
	f := setUp(t)
	elsewhere := f.tmpfs(sandbox.Dir(t))
	f.bind(elsewhere, f.prepare(other))
	filesystems := f.loosen(other)
	must(t, f.isFree(filesystems, false))

	f.unmount(other.Mount(f.root))
	f.wantBusy(f.isFree(filesystems, false), elsewhere)
	filesystems[0].Origin = layout.Hash("earlier")
	must(t, f.isFree(filesystems, false))
}

func TestSurveyDescribesWhatIsMounted(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.staging + "/below")
	f.tmpfs(f.tmpfs(f.tmpfs(f.target)) + "/inner")
	f.makeReadOnly(f.target)
	f.prepare(other)
	f.tmpfs(other.SubPath(f.root, "x"))
	found, err := Survey(f.root)
	must(t, err)
	for _, want := range []node.Found{
		{Point: staging, Mounted: true, Filesystem: f.probe(node.Expectation{Point: staging}, node.Healthy).Filesystem},
		{Point: target, Mounted: true, ReadOnly: true, Filesystem: f.finish(node.FinishRequest{}, node.TurnedReadOnly).Filesystem},
		{Point: other},
	} {
		if len(found) != 3 || !slices.Contains(found, want) {
			t.Errorf("%+v lacks %+v", found, want)
		}
	}
}

func BenchmarkSurvey(b *testing.B) {
	for _, volumes := range []int{500, 5000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			f := setUp(b)
			for i := range volumes {
				id := layout.Hash(strconv.Itoa(i))
				f.bind(f.tmpfs(f.prepare(layout.Point{Volume: id})), f.prepare(layout.Point{Volume: id, Target: id}))
			}
			for b.Loop() {
				_, err := Survey(f.root)
				must(b, err)
			}
			must(b, unix.Unmount(f.root, unix.MNT_DETACH))
		})
	}
}

func TestEvictUnmountsAndDeletesNothing(t *testing.T) {
	f := setUp(t)
	source := sandbox.Dir(t)
	file := f.write(source + "/file")
	f.tmpfs(f.bind(source, f.tmpfs(f.staging+"/below")) + "/inner")
	stop := f.start(func(cmd *exec.Cmd) { cmd.Dir = f.staging + "/below" })
	f.wantBusy(f.UnmountAll(t.Context(), staging))
	stop()
	must(t, f.UnmountAll(t.Context(), staging))
	f.wantMounts(f.staging, 0)
	f.wantCanary(file)
}

// A rename raises no mount event, so the index still has the old names.
func TestTeardownSeesMountsThatARenameBroughtIn(t *testing.T) {
	f := setUp(t)
	disk := f.tmpfs(sandbox.Dir(t))
	f.bind(f.mkdir(disk+"/volume"), f.staging)
	stray := f.bind(f.mkdir(disk+"/outside"), sandbox.Dir(t))
	kept := f.write(f.tmpfs(f.root+"/elsewhere/held") + "/file")
	f.write(f.root + "/elsewhere/a file")
	filesystems := f.loosen(staging)
	must(t, f.isFree(filesystems, true))

	must(t, os.Rename(disk+"/outside", disk+"/volume/inside"))
	f.wantBusy(f.isFree(filesystems, true), stray)
	f.mkdir(f.target)
	must(t, os.Rename(f.root+"/elsewhere", f.target+"/moved"))
	_, err := f.Clear(t.Context(), target)
	f.wantBusy(err, "moved/held")
	f.wantCanary(f.target + "/moved/held/" + filepath.Base(kept))
}
