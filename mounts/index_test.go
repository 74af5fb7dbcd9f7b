package mounts_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func newIndex(t *testing.T) *mounts.Index {
	x := mounts.NewIndex()
	t.Cleanup(x.Close)
	return x
}

func wantAsTheTable(t *testing.T, x *mounts.Index, dir string) {
	t.Helper()
	got, err := x.Select(t.Context(), func(m *mounts.Mount) bool { return strings.HasPrefix(m.Path, dir) })
	check(t, err)
	all := read(t)
	if !slices.Equal(got.Under(dir), all.Under(dir)) {
		t.Fatalf("the index gives %+v, the table %+v", got.Under(dir), all.Under(dir))
	}
	want, _ := all.Holding(dir)
	if holder, _ := got.Holding(dir); len(all.Under(dir)) > 0 && holder != want {
		t.Fatalf("the index leaves out what the mounts sit on: %+v", got)
	}
}

func TestIndexKnowsOfEachChangeAtOnce(t *testing.T) {
	onEachKernel(t, func(t *testing.T, k kernel) {
		k.adopt(t)
		dir, x := scratch(t), newIndex(t)
		a, b, peer := tmpfs(t, "early", dir, "a"), mkdir(t, dir, "b"), mkdir(t, dir, "peer")
		for _, step := range []func(){
			func() {},
			func() { tmpfs(t, "child", a, "child") },
			func() { check(t, unix.Mount(a, b, "", unix.MS_MOVE, "")) },
			func() {
				setFlags(t, b, unix.MS_SHARED)
				check(t, unix.Mount(b, peer, "", unix.MS_BIND|unix.MS_REC, ""))
			},
			func() { tmpfs(t, "propagated", b, "both") },
			func() { tmpfs(t, "stacked", b, "both") },
			func() { tmpfs(t, "deep", b, "old", "deep") },
			func() { check(t, os.Rename(b+"/old", b+"/new")) },
			func() { check(t, unix.Unmount(b+"/child", 0)); tmpfs(t, "reuses the ID", a) },
			func() { check(t, unix.Unmount(b, unix.MNT_DETACH)) },
			x.Close,
		} {
			step()
			for _, under := range []string{a, b, b + "/child", peer} {
				wantAsTheTable(t, x, under)
			}
		}
	})
}

func TestIndexRecoversFromLostEvents(t *testing.T) {
	dir, x := scratch(t), newIndex(t)
	point, last := mkdir(t, dir, "churn"), mkdir(t, dir, "last")
	wantAsTheTable(t, x, last)
	limit, _ := os.ReadFile("/proc/sys/fs/fanotify/max_queued_events")
	events, _ := strconv.Atoi(strings.TrimSpace(string(limit)))
	// Each copy of the tree is many events, for one wait on the kernel.
	const branches = 256
	tree := tmpfs(t, "tree", dir, "tree")
	for i := range branches {
		tmpfs(t, "branch", tree, strconv.Itoa(i))
	}
	for range events/branches + 1 {
		check(t, unix.Mount(tree, point, "", unix.MS_BIND|unix.MS_REC, ""))
		check(t, unix.Unmount(point, unix.MNT_DETACH))
	}
	tmpfs(t, "after the overflow", last)
	wantAsTheTable(t, x, last)
}

func TestIndexScanFindsAMountThatAnotherNamespaceKeeps(t *testing.T) {
	x := newIndex(t)
	cmd, held := heldBy(t, "wait")
	s, err := x.Scan(t.Context(), func(m *mounts.Mount) bool { return m.Device == held.Device })
	if check(t, err); s.Incomplete != nil || !s.Namespaces[0].Self {
		t.Fatalf("the scan is %+v", s)
	}
	wantOnlyCopy(t, s, held, cmd.Process.Pid)
}
