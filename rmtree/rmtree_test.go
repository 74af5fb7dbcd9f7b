package rmtree_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

func TestRemovesEveryKindOfEntryAndName(t *testing.T) {
	tt.Enter(t, "outside/canary", "tree/empty/")
	for _, name := range []string{"-rf", "a b", "line\nbreak", "\xff\xfe", "...", `back\040slash`, strings.Repeat("n", 255)} {
		tt.Make(t, "tree/"+name+"/"+name)
	}
	tt.Must(t, unix.Mkfifo("tree/fifo", 0o600))
	tt.Must(t, unix.Mknod("tree/socket", unix.S_IFSOCK, 0))
	tt.Must(t, os.Link("outside/canary", "tree/hardlink"))
	tt.Must(t, os.Symlink("../outside", "tree/symlink"))
	tt.Must(t, os.Symlink("nowhere", "tree/dangling"))

	result, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{})
	tt.Must(t, err)
	if want := (rmtree.Result{Files: 12, Dirs: 9}); result != want {
		t.Errorf("counted %+v, want %+v", result, want)
	}
	tt.Only(t, ".", "outside/canary")
	tt.Intact(t, "outside/canary")
}

func TestRemovesLargeTreesAndLeaksNoDescriptor(t *testing.T) {
	tt.Enter(t, grid("tree/wide", 200, 10)...)
	// Long names make this directory several batches.
	tt.Make(t, "tree/flat/")
	for i := range 17000 {
		tt.Must(t, unix.Mknod(fmt.Sprintf("tree/flat/%0250d", i), unix.S_IFREG, 0))
	}
	before, _ := os.ReadDir("/proc/self/fd")
	result, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{Scan: rmtree.ScanNone})
	tt.Must(t, err)
	if want := (rmtree.Result{Files: 19000, Dirs: 203}); result != want {
		t.Errorf("counted %+v, want %+v", result, want)
	}
	if after, _ := os.ReadDir("/proc/self/fd"); len(after) > len(before) {
		t.Errorf("%d descriptors became %d", len(before), len(after))
	}
	tt.Only(t, ".")
}

func TestMissingPathIsNoError(t *testing.T) {
	tt.Enter(t, "file")
	for _, path := range []string{"missing", "missing/deeper", "file/deeper"} {
		tt.Must(t, rmtree.Remove(path))
	}
	tt.Intact(t, "file")
}

func TestRefusesPathsThatEndInNoName(t *testing.T) {
	tt.Enter(t, "a/b/canary")
	t.Chdir("a")
	for _, path := range []string{"", ".", "./", "..", "../", "b/.", "b/..", "b/./", "b\x00"} {
		if err := rmtree.Remove(path); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%q: got %v, want EINVAL", path, err)
		}
	}
	// Only a dry run, since a fault here would cost the machine.
	for _, path := range []string{"/", "///", "/.", "/.."} {
		if _, err := rmtree.RemoveContext(t.Context(), path, rmtree.Options{DryRun: true}); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%q: got %v, want EINVAL", path, err)
		}
	}
	tt.Intact(t, "b/canary")
}

func TestPathThatIsASymlinkLosesOnlyTheLink(t *testing.T) {
	tt.Enter(t, "target/canary")
	for _, path := range []string{"link", "link/", "./link//"} {
		tt.Must(t, os.Symlink("target", "link"))
		tt.Must(t, rmtree.Remove(path))
		tt.Only(t, ".", "target/canary")
	}
}

func TestDotDotAfterASymlinkMeansWhatTheKernelSays(t *testing.T) {
	tt.Enter(t, "far/inner/", "far/tree/file", "tree/canary")
	tt.Must(t, os.Symlink("far/inner", "link"))
	tt.Must(t, rmtree.Remove("link/../tree"))
	tt.Only(t, ".", "far/inner/", "link", "tree/canary")
}

// descend makes levels nested directories beneath dir, each with a file and a
// second directory, and returns a descriptor of the last.
func descend(t *testing.T, dir string, levels int) int {
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	tt.Must(t, err)
	for range levels {
		tt.Must(t, errors.Join(unix.Mkdirat(fd, "before", 0o755), unix.Mkdirat(fd, "d", 0o755),
			unix.Mkdirat(fd, "after", 0o755), unix.Mknodat(fd, "file", unix.S_IFREG, 0)))
		next, err := unix.Openat(fd, "d", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		tt.Must(t, errors.Join(err, unix.Close(fd)))
		fd = next
	}
	return fd
}

func TestRemoves5000LevelsWith64Descriptors(t *testing.T) {
	tt.Enter(t)
	for _, dir := range []string{"tree/a/", "tree/b/", "tree/c/", "tree/d/"} {
		tt.Make(t, dir)
		unix.Close(descend(t, dir, 5000))
	}
	removeAsUser(t, "64 descriptors", "tree", "")
	tt.Only(t, ".")
}

func TestRemovesReadOnlyDirectoriesOfTheCaller(t *testing.T) {
	tt.Enter(t)
	for _, mode := range []os.FileMode{0o555, 0o444, 0o333, 0o111, 0} {
		tt.Make(t, "tree/sub/deeper/file", "tree/sub/file", "tree/empty/")
		for _, dir := range []string{"tree/sub/deeper", "tree/sub", "tree/empty", "tree"} {
			tt.Must(t, os.Chmod(dir, mode))
		}
		removeAsUser(t, "none", "tree", "")
		tt.Only(t, ".")
	}
}

func TestLeavesTheModeOfWhatStays(t *testing.T) {
	tt.Enter(t, "locked/tree/file", "locked/tree/mount/")
	tt.Tmpfs(t, "locked/tree/mount")
	tt.Must(t, errors.Join(os.Chmod("locked", 0o555), os.Chmod("locked/tree", 0o550)))
	removeAsUser(t, "none", "locked/tree", "mount point")
	tt.Only(t, ".", "locked/tree/mount/")

	tt.Must(t, unix.Unmount("locked/tree/mount", 0))
	removeAsUser(t, "dry run", "locked/tree", "kept locked/tree: permission denied")
	removeAsUser(t, "none", "locked/tree", "kept locked/tree: permission denied")
	for dir, want := range map[string]os.FileMode{"locked": 0o555, "locked/tree": 0o550} {
		if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v (%v), want mode %v", dir, info, err, want)
		}
	}
}

func TestRefusesWithoutOpenat2(t *testing.T) {
	tt.Enter(t, "tree/canary", "file")
	for _, condition := range []string{"openat2 missing", "openat2 filtered"} {
		removeAsUser(t, condition, "tree", "(unsupported: true)")
		removeAsUser(t, condition, "file", "(unsupported: true)")
	}
	tt.Intact(t, "tree/canary", "file")
}

func TestDryRunChangesNothingAndForeseesTheRealRun(t *testing.T) {
	files := []string{"tree/a/file", "tree/b/bound", "tree/source/file", "outside"}
	tt.Enter(t, append(files, "tree/mount/", "view/")...)
	tt.Tmpfs(t, "tree/mount")
	tt.Bind(t, "outside", "tree/b/bound")
	tt.Bind(t, "tree/source", "view")

	foreseen, foreseenErr := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{DryRun: true})
	tt.Intact(t, files...)
	result, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{})
	if foreseen != result || err == nil || fmt.Sprint(foreseenErr) != err.Error() {
		t.Errorf("foresaw %+v, %v\nbut got %+v, %v", foreseen, foreseenErr, result, err)
	}
}

func TestStopsWhenTheContextEnds(t *testing.T) {
	tt.Enter(t, grid("tree", 10, 10)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := rmtree.RemoveContext(atStep(ctx, 20, cancel), "tree", rmtree.Options{Scan: rmtree.ScanNone})
	if !errors.Is(err, context.Canceled) || len(rmtree.Kept(err)) > 0 {
		t.Errorf("got %v, want only the context's error", err)
	}
	rest, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{})
	if err != nil || result.Files == 0 || rest.Files == 0 || result.Files+rest.Files != 100 {
		t.Errorf("removed %+v and then %+v (%v), want 100 files in two parts", result, rest, err)
	}
}

func TestReportsProgressDuringTheWalk(t *testing.T) {
	tt.Enter(t, grid("tree", 5, 10)...)
	midway := make(chan rmtree.Result, 1)
	options := rmtree.Options{Scan: rmtree.ScanNone, Progress: func(result rmtree.Result) {
		if result.Files > 0 && len(midway) == 0 {
			midway <- result
		}
	}}
	var seen rmtree.Result
	_, err := rmtree.RemoveContext(atStep(t.Context(), 20, func() { seen = <-midway }), "tree", options)
	if err != nil || seen.Files == 0 || seen.Files >= 50 {
		t.Errorf("saw %+v (%v), want some of the 50 files", seen, err)
	}
}

func TestKeptNamesCannotBreakALine(t *testing.T) {
	tt.Enter(t, "tree/a\n\x1b[2J/")
	tt.Tmpfs(t, "tree/a\n\x1b[2J")
	err := fmt.Errorf("wrapped: %w", rmtree.Remove("tree"))
	wantKept(t, err, reasons{"tree/a\n\x1b[2J": rmtree.Mounted})
	if strings.ContainsAny(err.Error(), "\n\x1b") {
		t.Errorf("the message is %q", err)
	}
}

func TestKeepsWhatTheCallerAsksFor(t *testing.T) {
	tt.Enter(t, "tree/junk", "tree/a/junk", "tree/a/listed/canary", "tree/file", "tree/b/precious/deep/canary")
	if _, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{Keep: []string{"/tree/file"}}); !errors.Is(err, unix.EINVAL) {
		t.Errorf("an absolute path to keep gave %v", err)
	}
	tt.Intact(t, "tree/junk")

	_, err := rmtree.RemoveContext(t.Context(), "tree", rmtree.Options{
		Keep: []string{"a/listed", "file", "missing/file"},
		KeepDir: func(_ int, name string) error {
			if name == "precious" {
				return unix.ENOENT // The walk must not take this for a directory that has gone.
			}
			return nil
		},
	})
	wantKept(t, err, reasons{"tree/a/listed": rmtree.Excluded, "tree/file": rmtree.Excluded, "tree/b/precious": rmtree.Excluded})
	tt.Only(t, "tree", "a/listed/canary", "file", "b/precious/deep/canary")
}
