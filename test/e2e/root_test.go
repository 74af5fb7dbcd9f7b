package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func isPoint(h *host, path string) bool {
	point, ok := layout.ParsePoint(strings.TrimPrefix(path, h.Root+"/"))
	return ok && point.Mount(h.Root) == path
}

// everyKind is a workload whose volumes take different ways through belay.
var everyKind = class("") + claim("web", "storageClassName: csi") + claim("dir", "") + secret("key", "a: b") + pod("web", `volumes: [
  {name: v, persistentVolumeClaim: {claimName: web}}, {name: dir, persistentVolumeClaim: {claimName: dir}},
  {name: scratch, emptyDir: {}}, {name: secret, secret: {secretName: key}}],
  containers: [{name: c, volumeMounts: [{name: v, mountPath: /data, subPath: sub}]}]`)

// linkedDriver has its socket outside the root, whose path may be too long for one.
func linkedDriver(h *host) *testdriver.Driver {
	d := h.Driver(testdriver.Config{Socket: h.Dir + "/csi.sock"})
	h.Must(os.MkdirAll(filepath.Join(h.Root, layout.Drivers), 0o700))
	h.Must(os.Symlink(d.Config.Socket, filepath.Join(h.Root, layout.Drivers, "test.sock")))
	return d
}

func TestRootMayBeReachedInAnyWay(t *testing.T) {
	t.Parallel()
	for name, reach := range map[string]func(h *host) string{
		"symlink": func(h *host) string {
			h.Must(os.Mkdir(h.Root, 0o755))
			h.Must(os.Symlink("root", h.Dir+"/link"))
			return h.Dir + "/link"
		},
		"bind mount": func(h *host) string { bind(h, h.Root, h.Dir+"/bound"); return h.Dir + "/bound" },
		"own mount":  func(h *host) string { return mountTmpfs(h, h.Root) },
		"long path":  func(h *host) string { return h.Root + strings.Repeat("/"+strings.Repeat("x", 200), 4) },
		"odd name":   func(h *host) string { return h.Root + " \\040,é\t(deleted)" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Root = reach(h)
			d := linkedDriver(h)
			for round := range 2 {
				if round == 1 {
					h.Serve()
				}
				h.Apply(everyKind)
				wantDriversVolume(t, h, d, "web")
				h.Delete(everyKind)
				h.WantNothingLeft()
			}
		})
	}
}

func TestOneRootUnderTwoNames(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		linkedDriver(h)
		h.Must(os.Symlink("root", h.Dir+"/link"))
		h.Apply(everyKind, "--root", "link/")
		plant(h, h.Path("web", "dir"))

		// This view has none of the mounts.
		bind(h, h.Root, h.Dir+"/view")
		h.Must(unix.Mount("", h.Dir+"/view", "", unix.MS_PRIVATE, ""))
		before := h.Mounts()
		wantCanary(t, strings.TrimSpace(h.OK("--root", "view", "path", "web", "dir").Stdout))
		h.Apply(everyKind, "--root", "view")
		equal(t, "mounts", h.Mounts(), before)
		h.Delete(everyKind, "--root", "view")
		h.WantNothingLeft()
	})
}

// snapshot describes everything beneath a directory.
func snapshot(h *host, dir string) map[string]string {
	all := map[string]string{}
	h.Must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		h.Must(err)
		info, err := entry.Info()
		h.Must(err)
		var data []byte
		if entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		all[path] = fmt.Sprintf("%v %v %x", info.Mode(), info.ModTime(), sha256.Sum256(data))
		return err
	}))
	return all
}

func onlyRead(h *host) {
	for _, kind := range []string{"pods", "pvc", "pv", "sc", "attachments", "drivers", "nodes", "secrets", "cm"} {
		h.OK("get", kind)
	}
	h.Run("describe", "pod", "web")
	h.Run("path", "web", "v")
	h.Apply(claim("new", "")+user("new", "new"), "--dry-run")
}

func TestReadingMakesNoRoot(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	onlyRead(h)
	wantAbsent(t, h.Root)
	h.Must(os.Mkdir(h.Root, 0o755))
	before := snapshot(h, h.Root)
	onlyRead(h)
	equal(t, "the root", snapshot(h, h.Root), before)
}

func TestReadingChangesNothingEvenWithWorkToDo(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := linkedDriver(h)
	h.Apply(everyKind)
	h.Must(unix.Unmount(h.Path("web", "scratch"), 0))
	plant(h, filepath.Join(h.Root, layout.Workloads, "stray"))
	files, mounted, calls := snapshot(h, h.Root), h.Mounts(), d.Calls()
	onlyRead(h)
	equal(t, "the root", snapshot(h, h.Root), files)
	equal(t, "mounts", h.Mounts(), mounted)
	equal(t, "calls", d.Calls(), calls)
}
