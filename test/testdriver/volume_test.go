package testdriver_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/testdriver"
)

func TestEachStagingStyleMountsTheVolumeAndLeavesNothing(t *testing.T) {
	for style, mounts := range map[testdriver.Staging]int{testdriver.MountAtPath: 1, testdriver.MountBelow: 1, testdriver.MountNothing: 0} {
		t.Run(string(style), func(t *testing.T) {
			c := start(t, testdriver.Config{Staging: style})
			c.do(t, unpublish, unstage, detach, deleteIt)
			c.do(t, create, create, attach, attach, stage, stage, publish, publish)
			must(t, writeCanary(c.target))
			wantMounts(t, c.staging, mounts)
			wantMounts(t, c.target, 1)
			if !hasCanary(c.VolumeDir(c.handle)) || hasCanary(c.staging) != (style == testdriver.MountAtPath) {
				t.Error("the data is not where this style puts it")
			}
			c.do(t, unpublish, unpublish, unstage, unstage, detach, detach, deleteIt, deleteIt)
			must(t, os.Remove(c.staging))
			must(t, os.Remove(filepath.Dir(c.target)))
			if hasCanary(c.VolumeDir(c.handle)) || len(c.Volumes()) > 0 {
				t.Error("the volume outlived its deletion")
			}
		})
	}
}

func TestHonoursReadOnlyAndMountFlags(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.readOnly, c.capability.GetMount().MountFlags = true, []string{"noexec,nosuid", "vers=4"}
	c.do(t, create, attach, stage, publish)
	var stat unix.Statfs_t
	must(t, unix.Statfs(c.target, &stat))
	if err := writeCanary(c.target); !errors.Is(err, unix.EROFS) || stat.Flags&unix.ST_NOEXEC == 0 {
		t.Errorf("a write gave %v, and the flags are %#x", err, stat.Flags)
	}
}

func TestInlineVolumeLivesFromPublishToUnpublish(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.handle, c.staging, c.attributes = "../odd handle", "", map[string]string{"csi.storage.k8s.io/ephemeral": "true"}
	c.do(t, publish)
	must(t, writeCanary(c.target))
	if dir := c.VolumeDir(c.handle); !hasCanary(dir) || filepath.Dir(filepath.Dir(dir)) != c.Config.Backend {
		t.Errorf("the data is not at %s in the backend", dir)
	}
	c.do(t, unpublish)
	if hasCanary(c.VolumeDir(c.handle)) {
		t.Error("the data outlived the unpublish")
	}
}

func TestMountsAgainAfterAReboot(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.do(t, create, attach, stage, publish)
	must(t, writeCanary(c.target))
	c.Kill()
	must(t, errors.Join(unix.Unmount(c.target, 0), unix.Unmount(c.staging, 0)))
	c.Restart()
	c.connect(t)
	c.do(t, stage, publish)
	if !hasCanary(c.target) || len(c.Calls(testdriver.Stage)) != 2 {
		t.Errorf("the data or the record is gone: %v", c.Calls())
	}
}

func TestCommand(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata"})
}

// BenchmarkStageToUnstage shows whether a call's cost grows with the volumes in use.
func BenchmarkStageToUnstage(b *testing.B) {
	for _, others := range []int{0, 5000} {
		b.Run(fmt.Sprint("beside ", others), func(b *testing.B) {
			c := start(b, testdriver.Config{NoAttach: true})
			for i := range others {
				other := *c
				other.handle = fmt.Sprint("other-", i)
				other.staging = c.target + other.handle
				must(b, os.Mkdir(other.staging, 0o755))
				c.AddVolume(other.handle)
				other.do(b, stage)
			}
			c.do(b, create)
			for b.Loop() {
				c.do(b, stage, publish, unpublish, unstage)
			}
		})
	}
}
