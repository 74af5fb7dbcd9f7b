package identity

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
)

func poolClass(name, driver, parameters string) string {
	return fmt.Sprintf("---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s, reclaimPolicy: Retain, parameters: {%s}}\n",
		name, driver, parameters)
}

// ssd is the class test, whose pool is on a disk that a test can take away.
type ssd struct {
	*harness.Host
	disk, pool, class string
}

func newSSD(h *harness.Host) ssd {
	s := ssd{Host: h, disk: h.Dir + "/disk", pool: h.Dir + "/ssd"}
	s.class = poolClass("test", api.ClassDir, "path: "+s.pool)
	h.Must(os.Mkdir(s.disk, 0o700))
	h.Must(os.Mkdir(s.pool, 0o700))
	s.mount()
	return s
}

func (s ssd) mount()   { s.Must(unix.Mount(s.disk, s.pool, "", unix.MS_BIND, "")) }
func (s ssd) unmount() { s.Must(unix.Unmount(s.pool, 0)) }

// keep leaves a claim db that has data and is not in use, and returns the path of that data.
func (s ssd) keep() string {
	s.Apply(s.class + claim("db") + pod("db", data("db")))
	write(s.Host, "db", "data", "kept")
	s.OK("delete", "workload", "db")
	return filepath.Join(s.disk, "dir", volumeOf(s.Host, "db"), "canary")
}

func wantEntries(t *testing.T, pattern string, want int) {
	t.Helper()
	if found, _ := filepath.Glob(pattern); len(found) != want {
		t.Fatalf("want %d of %s, got %v", want, pattern, found)
	}
}

func TestClassKeepsItsVolumesInItsPool(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		s := newSSD(h)
		h.WantFile(s.keep(), "kept")
		wantEntries(t, h.Root+"/volumes/*/*", 0)
		h.OK("volume", "destroy", "db", "--now")
		wantEntries(t, s.disk+"/dir/*", 0)
		wantEntries(t, s.disk+"/records/*", 0)
	})
}

func TestMissingPoolStopsOnlyItsOwnVolumes(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *harness.Host) {
		s := newSSD(h)
		canary := s.keep()
		s.unmount()
		waits(h.Start("volume", "destroy", "db"), "is not at "+s.pool)
		waits(h.Start("volume", "create", "new", "--class", "test", "--size", "16Mi"), "is not at "+s.pool)
		h.OK("volume", "create", "elsewhere")
		h.Run("doctor").Want(1, "is not at "+s.pool)
		wantEntries(t, s.pool+"/*", 0)
		h.WantFile(canary, "kept")

		s.mount()
		h.Apply(claim("new"))
		h.Delete(claim("db"))
		wantEntries(t, canary, 0)
	})
}

func TestClaimWaitsForThePoolThatMayHaveItsData(t *testing.T) {
	t.Parallel()
	s := newSSD(harness.New(t))
	s.keep()
	remove(s.Host, "root.json", "store.db")
	s.unmount()
	waits(s.Feed(s.class+claim("db"), "apply", "-f", "-"), "is not at "+s.pool)
	s.mount()
	s.Apply(pod("db", data("db")))
	wantData(s.Host, "db", "data", "kept")
}

func TestClaimOfAnyClassWaitsForAPoolThatTheStoreHasNotSeen(t *testing.T) {
	for _, mishap := range []string{"lost", "restored"} {
		t.Run(mishap, func(t *testing.T) {
			t.Parallel()
			s := newSSD(harness.New(t))
			s.Apply(s.class)
			restore := backUp(s.Host)
			s.keep()
			if mishap == "lost" {
				remove(s.Host, "store.db")
			} else {
				restore()
			}
			s.unmount()
			waits(read(s.Host, "db"), "is not at "+s.pool)
			waits(s.Start("volume", "create", "elsewhere"), "belay volume accept "+s.pool)
			wantEntries(t, s.Root+"/volumes/dir/*", 0)

			s.mount()
			read(s.Host, "db").Wait().Want(0, "kept")
			s.unmount()
			s.OK("volume", "create", "later")
		})
	}
}

func TestAcceptingTheLossOfAPoolLetsNewClaimsGoOn(t *testing.T) {
	t.Parallel()
	s := newSSD(harness.New(t))
	s.keep()
	remove(s.Host, "store.db")
	s.unmount()
	s.Serve()
	create := s.Start("volume", "create", "db")
	create.Await("belay volume accept " + s.pool)
	s.OK("volume", "accept", s.pool)
	create.Wait().Want(0)
}

func TestPoolGoesToAnotherRootOnlyOnTheUsersWord(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, second *harness.Host) {
		first := newSSD(harness.New(t))
		first.keep()
		second.Feed(first.class+claim("db"), "apply", "-f", "-").Wait().Want(1, "belongs to another belay root", "belay volume accept "+first.pool)
		second.OK("volume", "accept", first.pool)
		second.Apply(first.class + claim("db") + pod("db", data("db")))
		waits(first.Start("volume", "destroy", "db"), "another root has taken the pool")
		wantData(second, "db", "data", "kept")
	})
}

func TestPoolThatMovedIsFoundAtItsNewPath(t *testing.T) {
	t.Parallel()
	s := newSSD(harness.New(t))
	s.keep()
	h := harness.New(t)
	h.Must(exec.Command("cp", "-a", s.disk, h.Dir+"/copy").Run())
	h.OK("volume", "create", "other")
	h.OK("volume", "accept", h.Dir+"/copy")
	h.Apply(poolClass("test", api.ClassDir, "path: "+h.Dir+"/copy") + claim("db") + pod("db", data("db")))
	wantData(h, "db", "data", "kept")
	h.OK("delete", "workload", "db")
	h.OK("volume", "destroy", "db", "--now")
	wantEntries(t, h.Dir+"/copy/dir/*", 0)
	wantEntries(t, s.disk+"/dir/*", 1)
}

func TestCopiedRootDoesNotShareTheOriginalsPool(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Must(os.MkdirAll(h.Dir+"/pool", 0o700))
	h.Must(os.MkdirAll(h.Root, 0o700))
	h.Must(os.Symlink(h.Dir+"/pool", h.Root+"/volumes"))
	h.OK("volume", "create", "db")
	remove(h, "root.json")
	h.OK("volume", "create", "own")

	h.Must(exec.Command("cp", "-a", h.Root, h.Dir+"/copy").Run())
	h.Root = h.Dir + "/copy"
	h.OK("node", "copied")
	h.Run("volume", "destroy", "db").Want(1, "no claim or volume")
	waits(h.Start("volume", "create", "db"), "belongs to another belay root")
	wantEntries(t, h.Dir+"/pool/dir/*", 2)
}

func TestRootDoesNotAdoptThePlainPoolOfAnother(t *testing.T) {
	t.Parallel()
	first, second := harness.New(t), harness.New(t)
	first.OK("volume", "create", "db")
	second.Must(os.MkdirAll(second.Root, 0o700))
	second.Must(os.Symlink(first.Root+"/volumes", second.Root+"/volumes"))
	waits(second.Start("volume", "create", "db"), "belongs to another belay root")
}

func TestBadPoolIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSSD(harness.New(t))
	s.Apply(s.class + claim("db") + pod("db", data("db")))
	for _, dir := range []string{"/ssd/inner", "/bound", "/taken/trash"} {
		s.Must(os.MkdirAll(s.Dir+dir, 0o700))
	}
	s.Must(os.Symlink(s.Root+"/quarantine", s.Dir+"/link"))
	s.Must(unix.Mount(s.Path("db", "data"), s.Dir+"/bound", "", unix.MS_BIND, ""))
	for parameters, want := range map[string]string{
		"path: ssd":                     "give the absolute path",
		"path: /":                       "give the absolute path",
		"pth: /mnt":                     "did you mean path?",
		"preallocate: 'true'":           "is not a parameter of the provisioner dir",
		"path: " + s.Dir + "/absent":    "does not exist",
		"path: " + s.Write("file", ""):  "is not a directory",
		"path: " + s.Root + "/volumes":  "inside the belay root",
		"path: " + s.Dir + "/link":      "inside the belay root",
		"path: " + s.Path("db", "data"): "inside the belay root",
		"path: " + s.Dir + "/bound":     "inside one of its volumes",
		"path: " + s.pool + "/inner":    "is inside the pool " + s.pool,
		"path: " + s.Dir:                "one inside the other",
		"path: " + s.disk:               "knows as " + s.pool,
		"path: " + s.Dir + "/taken":     "which is taken",
	} {
		s.Feed(poolClass("bad", api.ClassDir, parameters), "apply", "-f", "-").Wait().Want(1, want)
	}
	s.Run("get", "class", "bad").Want(1)
	wantEntries(t, s.Root+"/pools/*[0-9a-f][0-9a-f][0-9a-f].json", 1)
}
