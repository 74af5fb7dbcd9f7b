package catalog_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
)

func TestRepeatedCallsChangeNothing(t *testing.T) {
	n := newNode(t)
	for _, r := range n.everyKind() {
		must(t, n.unpublish(r))
		must(t, n.publish(r))
		inUse, err := os.Open(r.TargetPath) // so that any unmount would fail
		must(t, err)
		must(t, n.publish(r))
		must(t, inUse.Close())
		n.wantMounts(r.TargetPath, 1)
		for range 2 {
			must(t, n.unpublish(r))
			n.wantMounts(r.TargetPath, 0)
		}
		must(t, n.publish(r)) // on the point that was left, as after a reboot
		n.tmpfs(r.TargetPath)
		must(t, n.unpublish(r))
		n.wantMounts(r.TargetPath, 0)
		must(t, unix.Rmdir(r.TargetPath))
	}
	n.wantFile(n.host+"/canary", "alive")
}

func TestFlagsReachPropagatedCopies(t *testing.T) {
	n := newNode(t)
	for _, r := range n.everyKind() {
		r.ReadOnly, r.Volume.MountOptions = true, []string{"rw,noexec"}
		must(t, n.publish(r))
		n.wantReadOnly(r.TargetPath)
		n.wantOptions(n.inTwin(r.TargetPath), "noexec")
	}
}

func TestWritableTargetDoesNotPassForReadOnly(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.EmptyDir)
	must(t, n.publish(r))
	r.ReadOnly = true
	wantError(t, n.publish(r), driver.Rejected, "is mounted writable")
	n.write(r.TargetPath+"/still", "writable")
}

func TestBusyUnmountNamesTheProcess(t *testing.T) {
	n := newNode(t)
	for _, r := range n.everyKind() {
		must(t, n.publish(r))
		holder, end := n.hold(sleeperIn(n.inTwin(r.TargetPath)))
		wantError(t, n.unpublish(r), driver.Busy, holder)
		n.wantMounts(r.TargetPath, 1)
		end()
		must(t, n.unpublish(r))
	}
}

func TestMountInsideAVolumeSurvivesAndIsNamed(t *testing.T) {
	n := newNode(t)
	for _, r := range n.everyKind()[:3] {
		must(t, n.publish(r))
		inner := r.TargetPath + "/inner"
		n.tmpfs(inner)
		wantError(t, n.unpublish(r), driver.Busy, inner)
		n.wantFile(inner+"/canary", "alive")
		must(t, unix.Unmount(inner, 0))
		must(t, n.unpublish(r))
	}
}

func TestStrangersMountIsNotTakenForTheVolume(t *testing.T) {
	n := newNode(t)
	for _, r := range n.everyKind() {
		if r.Volume.Handle == "memory" || r.Volume.Attributes[builtin.AttrPath] != "" {
			continue // nothing tells these from a stranger's
		}
		n.tmpfs(r.TargetPath)
		wantError(t, n.publish(r), driver.Failed, "something other than this volume")
		n.wantFile(r.TargetPath+"/canary", "alive")
	}
}

func TestNoHandleLeadsOutOfItsDirectory(t *testing.T) {
	n := newNode(t)
	must(t, n.create(builtin.Dir, driver.CreateRequest{}))
	for _, handle := range []string{"", ".", "..", "../dir", "../../../../host", "/", "a\x00", string(make([]byte, 300))} {
		for _, kind := range []string{builtin.Dir, builtin.Disk} {
			_, err := n.drivers[kind].Create(t.Context(), driver.CreateRequest{Name: handle})
			wantError(t, err, driver.Rejected, "cannot name")
			wantError(t, n.drivers[kind].Delete(t.Context(), driver.DeleteRequest{Handle: handle}), driver.Rejected, "cannot name")
		}
		r := n.request(builtin.EmptyDir)
		r.Volume.Handle = handle
		wantError(t, n.publish(r), driver.Rejected, "cannot name")
		wantError(t, n.unpublish(r), driver.Rejected, "cannot name")
	}
	n.wantMode(n.data(builtin.Dir), 0o777)
}

func TestBindRefusesFilesystemOptionsButNotALabel(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.EmptyDir)
	for option, words := range map[string]string{"data=journal": "does not apply", `context="a`: "closing quote", "remount": "remove it"} {
		r.Volume.MountOptions = []string{option}
		wantError(t, n.publish(r), driver.Rejected, words)
	}
	n.wantMissing(r.TargetPath)
	r.Volume.MountOptions = []string{`context="u:r:t:s0:c1,c2",nodev`}
	must(t, n.publish(r))
	n.wantOptions(r.TargetPath, "nodev")
}

func TestDirKeepsItsDataUntilDeleted(t *testing.T) {
	n := newNode(t)
	must(t, n.create(builtin.Dir, driver.CreateRequest{}))
	n.wantMode(n.root+"/volumes", 0o700)
	n.wantMode(n.root+"/volumes/dir", 0o700)
	r := n.request(builtin.Dir)
	must(t, n.publish(r))
	n.wantMode(r.TargetPath, 0o777)
	n.write(r.TargetPath+"/rows", "1")
	must(t, os.Chmod(r.TargetPath, 0o700))
	wantError(t, n.destroy(builtin.Dir), driver.Busy, "/mount")
	must(t, n.unpublish(r))
	must(t, n.create(builtin.Dir, driver.CreateRequest{}))
	n.wantMode(n.data(builtin.Dir), 0o700)
	n.wantFile(n.data(builtin.Dir)+"/rows", "1")

	must(t, n.destroy(builtin.Dir))
	must(t, n.destroy(builtin.Dir))
	wantError(t, n.publish(r), driver.NotFound, "missing")
	n.wantMissing(n.data(builtin.Dir))
}

func TestCreateRefusesWhatItCannotGive(t *testing.T) {
	n := newNode(t)
	wantError(t, n.create(builtin.Dir, driver.CreateRequest{Block: true}), driver.Rejected, "class disk")
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{Size: 1 << 20}), driver.Rejected, "at least 4Mi")
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{Size: 64 << 20, FSType: "xfs"}), driver.Rejected, "at least 300Mi")
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{FSType: "vfat"}), driver.Rejected, "ext4 or xfs")
	n.wantMissing(n.root + "/volumes")

	must(t, n.create(builtin.Dir, driver.CreateRequest{}))
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{Block: true}), driver.Rejected, "ask for class dir")
	must(t, n.destroy(builtin.Dir))
	must(t, n.create(builtin.Disk, driver.CreateRequest{Block: true, Size: 1 << 20}))
	wantError(t, n.create(builtin.Dir, driver.CreateRequest{}), driver.Rejected, "ask for class disk")
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{}), driver.Rejected, "volumeMode Block")
	wantError(t, n.create(builtin.Disk, driver.CreateRequest{Block: true, Size: 2 << 20}), driver.Rejected, "cannot grow")
}

func TestScratchSpaceGoesUnlessItIsKept(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.EmptyDir)
	must(t, n.publish(r))
	n.write(r.TargetPath+"/work", "half done")
	must(t, n.drivers[builtin.EmptyDir].Unpublish(t.Context(), driver.UnmountRequest{Handle: "v", Path: r.TargetPath, KeepData: true}))
	n.wantMounts(r.TargetPath, 0)
	must(t, n.publish(r))

	_, end := n.hold(sleeperInPrivateNamespace())
	wantError(t, n.unpublish(r), driver.Busy, "sleep")
	n.wantFile(n.data(builtin.EmptyDir)+"/work", "half done")
	end()

	n.tmpfs(n.data(builtin.EmptyDir) + "/inner")
	wantError(t, n.unpublish(r), driver.Busy, "inner")
	n.wantFile(n.data(builtin.EmptyDir)+"/inner/canary", "alive")
	must(t, unix.Unmount(n.data(builtin.EmptyDir)+"/inner", 0))
	must(t, n.unpublish(r))
	n.wantMissing(n.data(builtin.EmptyDir))
}

func TestMemoryIsLimitedToItsSize(t *testing.T) {
	n := newNode(t)
	r := n.request(builtin.EmptyDir, builtin.AttrMemory, "true", builtin.AttrSize, "1048576")
	must(t, n.publish(r))
	n.wantMode(r.TargetPath, 0o777)
	wantErrno(t, os.WriteFile(r.TargetPath+"/big", make([]byte, 2<<20), 0o644), unix.ENOSPC)
	n.wantMissing(n.root + "/volumes")
}

func BenchmarkPublishAndUnpublish(b *testing.B) {
	n := newNode(b)
	for _, r := range n.everyKind() {
		b.Run(r.Volume.Driver, func(b *testing.B) {
			for b.Loop() {
				must(b, n.publish(r))
				must(b, n.unpublish(r))
			}
		})
	}
}
