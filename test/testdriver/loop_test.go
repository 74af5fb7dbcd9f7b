//go:build system

package testdriver_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func wantLoops(t *testing.T, c *caller, want int) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if loops := sandbox.Loops(c.Config.Backend); len(loops) != want {
			return fmt.Errorf("the loop devices are %v, want %d", loops, want)
		}
		return nil
	})
}

func TestRawBlockVolumeIsALoopDevice(t *testing.T) {
	sandbox.NeedRoot(t)
	c := start(t, testdriver.Config{})
	c.capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	c.do(t, create, attach, stage, publish, publish)
	wantLoops(t, c, 1)
	must(t, os.WriteFile(c.target, []byte("alive"), 0))
	c.do(t, unpublish)
	c.readOnly = true
	c.do(t, publish)
	if os.WriteFile(c.target, []byte("wrong"), 0) == nil {
		t.Error("a read-only device took a write")
	}
	c.do(t, unpublish, unstage)
	wantLoops(t, c, 0)
	image, err := os.ReadFile(c.VolumeDir(c.handle))
	if must(t, err); !bytes.HasPrefix(image, []byte("alive")) {
		t.Error("the write did not reach the image")
	}
}

func TestExt4VolumeKeepsItsFilesBetweenMounts(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	for _, style := range []testdriver.Staging{testdriver.MountAtPath, testdriver.MountNothing} {
		c := start(t, testdriver.Config{Staging: style, MountGroup: true})
		c.parameters, c.capability.GetMount().VolumeMountGroup = map[string]string{testdriver.ParamFilesystem: "ext4"}, "1234"
		c.do(t, create, attach, stage, publish)
		must(t, writeCanary(c.target))
		c.do(t, unpublish, unstage)
		wantLoops(t, c, 0)
		c.do(t, stage, publish)
		wantLoops(t, c, 1)
		var stat unix.Stat_t
		if must(t, unix.Stat(c.target+"/canary", &stat)); !hasCanary(c.target) || stat.Gid != 1234 {
			t.Errorf("the file is damaged, or its group is %d", stat.Gid)
		}
		c.do(t, unpublish, unstage, detach, deleteIt)
	}
}
