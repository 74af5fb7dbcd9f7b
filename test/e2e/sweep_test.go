package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// orphans are the kinds of directory that no record explains, given a name.
var orphans = map[string]func(root, name string) string{
	"staging point": func(root, name string) string { return layout.Point{Volume: layout.Hash(name)}.Dir(root) },
	"workload point": func(root, name string) string {
		return layout.Point{Volume: layout.Hash(name), Target: layout.Hash(name)}.Dir(root)
	},
	"stray": func(root, name string) string { return filepath.Join(root, layout.Workloads, name) },
}

// leave makes an orphan elsewhere and moves it in, so that no sweep sees half of it.
func leave(h *host, orphan string, fill func(mountPoint string)) {
	made, err := os.MkdirTemp(h.Root, "")
	h.Must(err)
	h.Must(os.MkdirAll(made+"/mount/empty/too", 0o755))
	if fill != nil {
		fill(made + "/mount")
	}
	h.Must(os.Rename(made, orphan))
}

func awaitAbsent(t *testing.T, path string) {
	t.Helper()
	sandbox.Eventually(t, func() error {
		if _, err := os.Lstat(path); !os.IsNotExist(err) {
			return fmt.Errorf("%s is still there", path)
		}
		return nil
	})
}

func wantQuarantined(t *testing.T, h *host, from string) {
	t.Helper()
	quarantine := filepath.Join(h.Root, layout.Quarantine)
	sandbox.Eventually(t, func() error {
		if data, notes := filesWith(h, quarantine, canaryText), filesWith(h, quarantine, from); len(data) != 1 || len(notes) != 1 {
			return fmt.Errorf("the quarantine has the data in %q, and notes on %s in %q", data, from, notes)
		}
		return nil
	})
}

func TestServeSweepsOrphans(t *testing.T) {
	t.Parallel()
	for name, orphan := range orphans {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			serve := h.Serve("--audit=20ms")
			h.Apply(podWith("web", "emptyDir: {}"))
			plant(h, h.Path("web", "v"))

			precious, live, littered := h.Dir+"/precious", orphan(h.Root, "live"), orphan(h.Root, "littered")
			plant(h, precious)
			leave(h, live, func(path string) { bind(h, precious, path) })
			leave(h, littered, func(path string) { plant(h, path) })
			awaitAbsent(t, littered)
			wantQuarantined(t, h, littered)

			// Each of these takes another sweep.
			serve.Await(filepath.Base(live))
			for i := range 3 {
				empty := orphan(h.Root, fmt.Sprint("empty", i))
				leave(h, empty, nil)
				awaitAbsent(t, empty)
			}
			wantCanary(t, live+"/mount")
			wantCanary(t, h.Path("web", "v"))
			lines := 0
			for line := range strings.Lines(serve.Result().Stderr) {
				if strings.Contains(line, filepath.Base(live)) {
					lines++
				}
			}
			equal(t, "log lines on the live mount", lines, 1)

			h.Must(unix.Unmount(live+"/mount", unix.MNT_DETACH))
			awaitAbsent(t, live)
			wantCanary(t, precious)
			kept, err := os.ReadDir(filepath.Join(h.Root, layout.Quarantine))
			h.Must(err)
			equal(t, "entries in the quarantine", len(kept), 1)
		})
	}
}

func TestFilesBeneathAMountGoToQuarantine(t *testing.T) {
	eachWay(t, map[string]string{"csi": class("") + app("web"), "dir": claim("web", "") + user("web", "web")},
		func(t *testing.T, h *host, manifest string) {
			h.Driver(testdriver.Config{})
			h.Apply(manifest)
			point := filepath.Dir(h.Path("web", "v"))
			// A bind of the parent alone shows what the mount covers.
			bind(h, point, h.Dir+"/beneath")
			plant(h, h.Dir+"/beneath/mount")
			h.Must(unix.Unmount(h.Dir+"/beneath", 0))
			h.Delete(manifest)
			h.WantNothingLeft()
			wantQuarantined(t, h, point)
		})
}

func TestLateWriteToAnUnmountedTargetIsKept(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Driver(testdriver.Config{})
	h.Apply(class("") + app("web"))
	path := h.Path("web", "v")
	h.Must(unix.Unmount(path, 0))
	plant(h, path)
	h.Run("path", "web", "v").Want(1)
	h.Delete(app("web")).Want(0, layout.Quarantine)
	h.WantNothingLeft()
	wantQuarantined(t, h, filepath.Dir(path))
}

// The mkfs of a create that was killed can outlive the sweep of the next create.
func TestServeSweepsAnImageThatWasNeverFinished(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve("--audit=20ms")
	images := filepath.Join(h.Root, "volumes", "disk")
	finished := h.Write(images+"/data.img", "data")
	dying, err := os.Open(h.Write(images+"/unlocked", "half made"))
	h.Must(err)
	h.Must(unix.Flock(int(dying.Fd()), unix.LOCK_EX))
	h.Must(os.Rename(dying.Name(), images+"/.new-1"))
	awaitAbsent(t, h.Write(images+"/.new-2", "half made"))
	h.WantFile(images+"/.new-1", "half made")
	h.Must(dying.Close())
	awaitAbsent(t, images+"/.new-1")
	h.WantFile(finished, "data")
}
