//go:build system

package boltfile

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/sandbox"
)

func TestTeardownCommitsOnAFullExt4(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4", "mount")
	image, dir := filepath.Join(sandbox.Dir(t), "image"), sandbox.Dir(t)
	for _, command := range [][]string{{"mkfs.ext4", "-q", "-b", "4096", image, "24M"}, {"mount", "-o", "loop", image, dir}} {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", command, err, out)
		}
	}
	checkFullDisk(t, dir)
}
