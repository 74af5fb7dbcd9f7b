//go:build system

package manifestdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/sandbox"
)

func (r *rig) command(name string, args ...string) string {
	r.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", name, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestFilesystemIsKnownUnderAnotherDeviceNumber(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			sandbox.NeedRoot(t)
			sandbox.NeedPrograms(t, "losetup", "mkfs."+fsType)
			r := newRig(t)
			images := sandbox.Dir(t)
			for _, name := range []string{"first", "second"} {
				image := filepath.Join(images, name)
				r.must(os.WriteFile(image, nil, 0o600))
				r.must(os.Truncate(image, 300<<20))
				r.command("mkfs."+fsType, "-q", image)
			}
			// Earlier devices stay attached until the tests end, so each has a new number.
			mount := func(name string) {
				_ = unix.Unmount(r.config.Dir, 0) // the first time there is none
				r.must(unix.Mount(r.command("losetup", "--find", "--show", filepath.Join(images, name)), r.config.Dir, fsType, 0, ""))
				r.restart()
			}
			mount("first")
			r.write("a.yaml", claim("1Gi")+pod("db", "v"))
			r.want(asDeclared...)
			mount("second")
			r.want(asDeclared...)
			r.must(r.warns("another filesystem"))
			mount("first")
			r.must(os.Remove(r.path("a.yaml")))
			r.want(released...)
		})
	}
}
