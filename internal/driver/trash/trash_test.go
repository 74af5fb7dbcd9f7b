package trash

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

const (
	day      = 24 * time.Hour
	year     = 365 * day
	mebibyte = 1 << 20
)

// rig is a directory of volumes on a disk of 64 MiB, on a machine whose clocks the test sets.
type rig struct {
	*testing.T
	Trash
	dir string
	now moment
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, dir: sandbox.Dir(t), now: moment{"first", time.Hour, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}}
	r.Dirs = []string{r.dir}
	r.must(unix.Mount("tmpfs", r.dir, "tmpfs", 0, "size=64m"))
	realMoment, realTime := readMoment, measureAtOnce
	readMoment, measureAtOnce = func() (moment, error) { return r.now, nil }, time.Hour
	t.Cleanup(func() { readMoment, measureAtOnce = realMoment, realTime })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) pass(d time.Duration) { r.now.Uptime, r.now.Date = r.now.Uptime+d, r.now.Date.Add(d) }

func (r *rig) volume(name string, size int) Item {
	path := filepath.Join(r.dir, name)
	r.must(os.MkdirAll(path+"/sub", 0o755))
	r.must(os.WriteFile(path+"/sub/file", bytes.Repeat([]byte{1}, size), 0o644))
	return Item{Path: path, Record: []byte(`"` + name + `"`), Keep: day}
}

func (r *rig) put(name string, size int) {
	r.Helper()
	r.must(Put(r.Context(), r.volume(name, size)))
	r.pass(time.Second)
}

func (r *rig) list() []driver.TrashEntry {
	r.Helper()
	entries, err := r.List()
	r.must(err)
	return entries
}

func (r *rig) want(names ...string) {
	r.Helper()
	var got []string
	for _, e := range r.list() {
		got = append(got, strings.Trim(string(e.Record), `"`))
	}
	if !slices.Equal(got, names) {
		r.Fatalf("the trash has %q, want %q", got, names)
	}
}

// wantAfterTending does what a daemon does.
func (r *rig) wantAfterTending(names ...string) {
	r.Helper()
	if state := r.Look(); state.Due || state.Pressed {
		r.must(r.Tend(r.Context()))
	}
	r.want(names...)
	if left, _ := os.ReadDir(string(binOf(r.dir))); len(names) == 0 && len(left) > 0 {
		r.Fatalf("left in the bin: %v", left)
	}
}

func TestJumpsOfTheDateNeitherEmptyNorKeep(t *testing.T) {
	for name, jump := range map[string]time.Duration{"forward": 10 * year, "back": -10 * year} {
		for _, boot := range []string{"first", "second"} {
			t.Run(name+" in the "+boot+" boot", func(t *testing.T) {
				r := newRig(t)
				r.put("db", 1)
				r.pass(12 * time.Hour)
				r.wantAfterTending("db")
				if boot != r.now.Boot {
					r.now.Boot, r.now.Uptime = boot, time.Minute
				}
				r.now.Date = r.now.Date.Add(jump)
				r.wantAfterTending("db")
				r.pass(11 * time.Hour)
				r.wantAfterTending("db")
				r.pass(time.Hour)
				r.wantAfterTending()
			})
		}
	}
}

func TestPoolOnAMachineWithALongUptimeKeepsItsTrash(t *testing.T) {
	r := newRig(t)
	r.put("db", 1)
	r.now = moment{"elsewhere", year, r.now.Date.Add(time.Hour)}
	r.wantAfterTending("db")
}

func TestLostClockEmptiesNothingEarly(t *testing.T) {
	r := newRig(t)
	r.put("old", 1)
	r.pass(20 * time.Hour)
	r.put("new", 1)
	r.must(os.WriteFile(filepath.Join(r.dir, Name, clockFile), []byte("{"), 0o600))
	r.wantAfterTending("old", "new")
	r.pass(5 * time.Hour)
	r.wantAfterTending("new")
}

func TestRoomComesFromTheOldestAndOnlyIfItIsEnough(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"a", "b", "c"} {
		r.put(name, 10*mebibyte)
	}
	unused, err := r.MakeRoom(t.Context(), r.dir, 65*mebibyte)
	if r.want("a", "b", "c"); err != nil || unused != 30*mebibyte {
		t.Fatalf("the trash could give %d bytes (%v)", unused, err)
	}
	for _, step := range []struct {
		need int64
		left []string
	}{{30, []string{"a", "b", "c"}}, {40, []string{"b", "c"}}, {60, nil}} {
		_, err := r.MakeRoom(t.Context(), r.dir, step.need*mebibyte)
		r.must(err)
		r.want(step.left...)
	}
}

func TestTrashGivesWayOnADiskThatIsNearlyFull(t *testing.T) {
	r := newRig(t)
	r.put("a", 10*mebibyte)
	r.put("b", 10*mebibyte)
	r.volume("growing", 30*mebibyte)
	r.wantAfterTending("a", "b")
	r.volume("growing", 40*mebibyte)
	r.wantAfterTending("b")
}

func TestLargeDirectoryIsMeasuredLater(t *testing.T) {
	r := newRig(t)
	measureAtOnce = 0
	r.put("db", mebibyte)
	before := r.list()[0].Bytes
	r.wantAfterTending("db")
	if after, err := r.Bytes(); before != 0 || after < mebibyte || err != nil || r.Look().Due {
		t.Fatalf("%d bytes at first, then %d (%v), with %+v", before, after, err, r.Look())
	}
}

func TestMountedDataIsNeitherMovedNorEmptied(t *testing.T) {
	r := newRig(t)
	item, outside := r.volume("db", 1), r.volume("outside", 1).Path
	bind := func(from, to string, during func()) {
		r.must(unix.Mount(from, to, "", unix.MS_BIND, ""))
		during()
		r.must(unix.Unmount(to, 0))
	}
	refused := func(err error) {
		t.Helper()
		if !driver.Kept(err) {
			t.Fatalf("got %v, want it kept for a mount", err)
		}
	}
	bind(outside, item.Path+"/sub", func() { refused(Put(t.Context(), item)) })
	bind(item.Path+"/sub", outside, func() { refused(Put(t.Context(), item)) })
	r.must(Put(t.Context(), item))
	r.pass(2 * day)
	bind(outside, filepath.Join(r.dir, Name, r.list()[0].ID, dataFile, "sub"), func() {
		refused(r.Tend(t.Context()))
		r.want("db")
	})
	r.wantAfterTending()
	if missing(outside + "/sub/file") {
		t.Fatal("a file was deleted through a mount")
	}
}

func TestImageComesBackWithTheFilesBesideItAndReplacesNothing(t *testing.T) {
	r := newRig(t)
	image := filepath.Join(r.dir, "db.img")
	r.must(errors.Join(os.WriteFile(image, []byte("rows"), 0o600), os.WriteFile(image+".note", []byte("thin"), 0o600)))
	r.must(Put(t.Context(), Item{Path: image, Beside: []string{image + ".note", image + ".raw"}, Record: []byte(`"db"`), Keep: day}))
	r.must(errors.Join(os.Remove(image+".note"), os.WriteFile(image, []byte("newer"), 0o600)))
	entry := r.list()[0]
	if err := Restore(t.Context(), entry.ID, image); driver.CodeOf(err) != driver.Rejected || !entry.Replaced {
		t.Fatalf("restoring %+v over newer data: %v", entry, err)
	}
	other := filepath.Join(r.dir, "other.img")
	r.must(errors.Join(Restore(t.Context(), entry.ID, other), Restore(t.Context(), entry.ID, other)))
	for path, want := range map[string]string{image: "newer", other: "rows", other + ".note": "thin", other + ".raw": ""} {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
	if err := Restore(t.Context(), entry.ID, image+"2"); err == nil || !strings.Contains(err.Error(), Gone) || r.Look().Holds {
		t.Fatalf("restoring what has gone: %v", err)
	}
}

// These are the files as format 1 has them.
func TestStoredFormat(t *testing.T) {
	r := newRig(t)
	write := func(name, content string) {
		path := filepath.Join(r.dir, name)
		r.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	}
	const entry = ".belay-trash/0-86400000000000-abcdefgh/"
	write(".belay-trash/clock.json", `{"format":1,"elapsed":3600000000000,"boot":"first","uptime":3600000000000,"date":"2026-01-01T00:00:00Z"}`)
	write(entry+"entry.json", `{"format":1,"name":"db","destroyed":"2025-12-31T23:00:00Z","bytes":7,"record":"db"}`)
	write(entry+"data", "")
	write("trash.json", `{"format":1,"time":60000000000}`)
	keep, err := Time(r.dir)
	if got := r.list()[0]; got.Left != 23*time.Hour || got.Bytes != 7 || keep != time.Minute || err != nil {
		t.Fatalf("got %+v, and the time %v (%v)", got, keep, err)
	}
	for _, name := range []string{entry + "entry.json", ".belay-trash/clock.json"} {
		write(name, `{"format":2}`)
		if _, err := r.List(); err == nil || !strings.Contains(err.Error(), name+" has format 2") {
			t.Errorf("a newer %s: %v", name, err)
		}
	}
}

func TestTrifleGivesWayOnlyOnADiskThatIsReallyFull(t *testing.T) {
	r := newRig(t)
	r.put("tiny", 1)
	r.put("large", 10*mebibyte)
	r.volume("growing", 48*mebibyte)
	r.wantAfterTending("tiny")
	r.volume("growing", 58*mebibyte)
	if r.Look().Pressed || r.WouldGiveWay(t.Context(), r.volume("other", 1).Path) {
		t.Fatal("a few bytes are to give way")
	}
	r.wantAfterTending("tiny")
	r.volume("growing", 63*mebibyte)
	r.wantAfterTending()
}

func TestOlderEntryStaysIfALaterOneMakesTheRoom(t *testing.T) {
	r := newRig(t)
	r.put("tiny", 1)
	r.put("large", 30*mebibyte)
	_, err := r.MakeRoom(t.Context(), r.dir, 50*mebibyte)
	r.must(err)
	r.want("tiny")
}

func TestPoolThatIsOnlyPromisedKeepsItsTrash(t *testing.T) {
	r := newRig(t)
	reserve := func(name string, size int64) string {
		file, err := os.Create(filepath.Join(r.dir, name))
		r.must(err)
		defer file.Close()
		r.must(unix.Fallocate(int(file.Fd()), 0, 0, size))
		return file.Name()
	}
	r.put("old", 10*mebibyte)
	image := reserve("db.img", 50*mebibyte)
	if r.WouldGiveWay(t.Context(), image) {
		t.Fatal("the image would not be kept")
	}
	r.wantAfterTending("old")
	r.volume("writer", 1)
	r.wantAfterTending()
}
