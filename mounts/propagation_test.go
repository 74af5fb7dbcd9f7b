package mounts_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/mounts"
)

// world is some namespaces, one to a thread, with random mounts beneath dir.
type world struct {
	dir     string
	threads []thread
}

var (
	spots   = []string{"a", "b", "c", "a/x", "b/x", "c/x"}
	changes = []uintptr{unix.MS_SHARED, unix.MS_SHARED, unix.MS_SLAVE, unix.MS_SLAVE, unix.MS_PRIVATE, unix.MS_UNBINDABLE}
)

func (w *world) spot(t *rapid.T, label string) string {
	return filepath.Join(w.dir, rapid.SampledFrom(spots).Draw(t, label))
}

func (w *world) pick(t *rapid.T) int { return rapid.IntRange(0, len(w.threads)-1).Draw(t, "namespace") }

// fork adds a copy of a thread's namespace.
func (w *world) fork(t *rapid.T, parent thread) {
	var ns *os.File
	check(t, parent.do(func() (err error) { ns, err = os.Open("/proc/thread-self/ns/mnt"); return err }))
	defer ns.Close()
	th := newThread(t)
	check(t, th.do(func() error {
		return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS), unix.Unshare(unix.CLONE_NEWNS))
	}))
	w.threads = append(w.threads, th)
}

func (th thread) mount(source, target, fsType string, flags uintptr) error {
	return th.do(func() error {
		_ = os.MkdirAll(target, 0o755) // the mount reports it
		return unix.Mount(source, target, fsType, flags, "")
	})
}

func (th thread) table(t failer) (table mounts.Table) {
	check(t, th.do(func() (err error) { table, err = mounts.Read(); return err }))
	return table
}

func randomWorld(t *rapid.T, dir string) *world {
	w := &world{dir: dir}
	w.fork(t, newThread(t))
	check(t, w.threads[0].mount("base", dir, "tmpfs", 0))
	check(t, w.threads[0].mount("", dir, "", unix.MS_SHARED))
	for range rapid.IntRange(4, 16).Draw(t, "steps") {
		th, target := w.threads[w.pick(t)], w.spot(t, "target")
		if len(th.table(t).Under(dir)) > 40 {
			break
		}
		// A step that the kernel refuses leaves a world that is as good.
		switch rapid.SampledFrom([]string{"bind", "change", "fork", "change all", "tmpfs", "unmount"}).Draw(t, "step") {
		case "bind":
			source := w.spot(t, "source")
			_ = th.do(func() error { return os.MkdirAll(source, 0o755) })
			_ = th.mount(source, target, "", unix.MS_BIND|rapid.SampledFrom([]uintptr{0, unix.MS_REC}).Draw(t, "recursive"))
		case "change":
			_ = th.mount("", target, "", rapid.SampledFrom(changes).Draw(t, "change"))
		case "change all":
			for _, change := range rapid.SliceOfN(rapid.SampledFrom(changes), 1, 2).Draw(t, "changes") {
				_ = th.mount("", dir, "", unix.MS_REC|change)
			}
		case "fork":
			w.fork(t, th)
			for _, change := range []uintptr{unix.MS_SLAVE, unix.MS_SHARED}[:rapid.IntRange(0, 2).Draw(t, "as")] {
				check(t, w.threads[len(w.threads)-1].mount("", dir, "", unix.MS_REC|change))
			}
		case "tmpfs":
			_ = th.mount("tmpfs", target, "tmpfs", 0)
		case "unmount":
			_ = th.do(func() error { return unix.Unmount(target, 0) })
		}
	}
	return w
}

func TestPropagatesAgreesWithTheKernel(t *testing.T) {
	dir := scratch(t)
	rapid.Check(t, func(t *rapid.T) {
		w := randomWorld(t, dir)
		s := scan(t)
		var before []*mounts.Namespace
		for _, th := range w.threads {
			before = append(before, &mounts.Namespace{Mounts: th.table(t)})
		}
		from, path := w.pick(t), filepath.Join(w.spot(t, "path"), "probe")
		check(t, w.threads[from].mount("probe", path, "tmpfs", 0))
		for to, th := range w.threads {
			after := th.table(t)
			for _, spot := range slices.Concat(spots, []string{"a/x/x", "b/x/x", "c/x/x"}) {
				target := filepath.Join(dir, spot, "probe")
				m, _ := after.Holding(target)
				err := s.Propagates(before[from], path, before[to], target)
				var stopped *mounts.PropagationError
				if appeared := m.Source == "probe"; appeared != (err == nil) ||
					err != nil && (!errors.As(err, &stopped) || stopped.Reason == mounts.MasterUnseen) {
					t.Fatalf("at %s in namespace %d: appeared is %v, but the model says %v", spot, to, appeared, err)
				}
				if err == nil {
					source, _ := before[from].Mounts.Holding(path)
					if place, _ := source.Place(path); !slices.Contains(before[to].Mounts.Paths(place), target) {
						t.Fatalf("%s is not among the paths to %v", target, place)
					}
				}
			}
		}
	})
}

func TestHoldingAndUnderAgreeWithTheKernel(t *testing.T) {
	dir := scratch(t)
	rapid.Check(t, func(t *rapid.T) {
		w := randomWorld(t, dir)
		th := w.threads[w.pick(t)]
		check(t, th.mount("", dir, "", unix.MS_REC|unix.MS_PRIVATE))
		kernelSays := func(path string) (m mounts.Mount, err error) {
			return m, th.do(func() (err error) { m, _, err = mounts.At(path); return err })
		}
		table := th.table(t)
		for _, spot := range spots {
			path := filepath.Join(dir, spot)
			got, _ := table.Holding(path)
			if want, err := kernelSays(path); err == nil && got != want {
				t.Fatalf("%s is on %+v, not %+v", spot, want, got)
			}
		}
		for _, m := range table.Under(dir) {
			if top, err := kernelSays(m.Path); top.ID != m.ID {
				t.Fatalf("%+v is still hidden: %v", m, err)
			}
			check(t, th.do(func() error { return unix.Unmount(m.Path, 0) }))
		}
		if left := th.table(t); slices.ContainsFunc(left, func(m mounts.Mount) bool { return strings.HasPrefix(m.Path, dir) }) {
			t.Fatalf("mounts are left: %+v", left)
		}
	})
}

func TestPropagatesNamesTheHop(t *testing.T) {
	table, err := mounts.Parse([]byte(`1 0 8:1 / / rw shared:1 - ext4 sda rw
2 1 8:1 / /slave rw shared:2 master:1 - ext4 sda rw
3 1 8:1 / /grandchild rw master:2 - ext4 sda rw
4 1 8:1 / /private rw - ext4 sda rw
5 1 8:1 / /island rw shared:3 - ext4 sda rw
6 1 8:1 / /islander rw master:3 - ext4 sda rw
7 1 8:1 / /stranger rw master:9 - ext4 sda rw
8 1 8:1 / /distant rw master:8 propagate_from:2 - ext4 sda rw
9 1 8:1 /etc /other rw shared:1 - ext4 sda rw`))
	check(t, err)
	ns := &mounts.Namespace{Mounts: table}
	for _, c := range []struct {
		from, to string
		reason   mounts.Reason
		hop      string
	}{
		{"", "/grandchild", "", ""},
		{"", "/distant", "", ""},
		{"", "/private", mounts.Disconnected, "/private"},
		{"", "/islander", mounts.Disconnected, "/island"},
		{"", "/stranger", mounts.MasterUnseen, "/stranger"},
		{"", "/other", mounts.Unrelated, "/other"},
		{"/private", "", mounts.NotShared, "/private"},
		{"/grandchild", "", mounts.OneWay, "/slave"},
	} {
		err := new(mounts.Scan).Propagates(ns, c.from+"/mnt", ns, c.to+"/mnt")
		stopped := new(mounts.PropagationError)
		if err != nil && (!errors.As(err, &stopped) || !strings.Contains(err.Error(), c.hop)) ||
			stopped.Reason != c.reason || stopped.Hop.Mount.Path != c.hop {
			t.Errorf("%+v: got %s: %v", c, stopped.Reason, err)
		}
	}
}
