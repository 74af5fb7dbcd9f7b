package recovery

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/testdriver"
)

// everything is a workload with a volume of each sort.
var everything = secret + claim("local", api.ClassDir) +
	onCSI("db", "{name: local, persistentVolumeClaim: {claimName: local}}", scratch, memory, keys)

// damages are the ways in which a file of records goes wrong.
var damages = map[string]func(r *rig, path string){
	"missing":   func(r *rig, path string) { r.Must(os.Remove(path)) },
	"empty":     func(r *rig, path string) { r.Must(os.Truncate(path, 0)) },
	"truncated": func(r *rig, path string) { r.Must(os.Truncate(path, 9000)) },
	"bad record": func(r *rig, path string) {
		r.Write(path, strings.ReplaceAll(r.read(path), testdriver.DefaultName, strings.ToUpper(testdriver.DefaultName)))
	},
}

// damage returns a check that the damaged file has been kept aside.
func (r *rig) damage(name, how string) (wantKeptAside func()) {
	damages[how](r, r.file(name))
	content, err := os.ReadFile(r.file(name))
	return func() {
		r.t.Helper()
		same := func(path string) bool {
			return r.read(path) == string(content) || name == layout.Store && erasedFrom(string(content), r.read(path))
		}
		if aside := r.glob(name + ".*"); err == nil && !slices.ContainsFunc(aside, same) {
			r.t.Errorf("none of %v is the damaged %s", aside, name)
		}
	}
}

// erasedFrom reports whether a store is another with its secrets overwritten.
func erasedFrom(whole, erased string) bool {
	const metaPages = 8192
	if len(erased) != len(whole) || !strings.HasPrefix(erased, whole[:min(metaPages, len(whole))]) || strings.Contains(erased, "/secrets/") {
		return false
	}
	for i := range len(whole) {
		if erased[i] != whole[i] && erased[i] != 0 {
			return false
		}
	}
	return strings.Contains(erased, "/workloads/") == strings.Contains(whole, "/workloads/")
}

var markerFates = map[string]func(path string) error{
	"with markers":    func(string) error { return nil },
	"without markers": os.Remove,
	"empty markers":   func(path string) error { return os.Truncate(path, 0) },
}

func (r *rig) eachMarker(change func(path string) error) {
	markers := r.glob("*/*/" + layout.MarkerName)
	if len(markers) == 0 {
		r.t.Fatal("there are no markers")
	}
	for _, path := range markers {
		r.Must(change(path))
	}
}

func TestLostJournalIsRebuilt(t *testing.T) {
	t.Parallel()
	for how := range damages {
		for markers, change := range markerFates {
			t.Run(how+" "+markers, func(t *testing.T) {
				r := withDriver(t)
				r.live("old", onCSI("old", scratch))
				canaries := r.live("db", everything)
				r.server.Kill()
				r.deleteWhileDown(workloadRef("old"))
				wantKeptAside := r.damage(layout.Journal, how)
				r.eachMarker(change)
				r.serve()
				wantKeptAside()
				r.awaitReport("journal")
				r.Must(r.gone(workloadRef("old")))
				r.Must(r.up(everything))
				r.wantKept(canaries)
				r.finish("db")
			})
		}
	}
}

func TestJournalLostInARebootLeaksNothing(t *testing.T) {
	t.Parallel()
	for markers, change := range markerFates {
		t.Run(markers, func(t *testing.T) {
			r := withDriver(t)
			r.live("old", onCSI("old", scratch))
			canaries := r.live("db", onCSI("db", scratch))
			r.reboot()
			r.deleteWhileDown(workloadRef("old"))
			r.damage(layout.Journal, "missing")
			r.eachMarker(change)
			r.serve()
			r.wantHandedOut(canaries)
			r.finish("old", "db")
		})
	}
}

func TestEmptyMarkersDoNotHoldUpATeardown(t *testing.T) {
	r := withDriver(t)
	r.live("db", everything)
	r.server.Kill()
	r.eachMarker(markerFates["empty markers"])
	r.OK("delete", "workload", "db")
	r.WantNothingLeft()
}

// storeLosses each leave a store that does not know of the workload db.
var storeLosses = map[string]func(r *rig, older string){
	"missing":    func(r *rig, _ string) { r.damage(layout.Store, "missing") },
	"truncated":  func(r *rig, _ string) { r.t.Cleanup(r.damage(layout.Store, "truncated")) },
	"bad record": func(r *rig, _ string) { r.t.Cleanup(r.damage(layout.Store, "bad record")) },
	"restored":   func(r *rig, older string) { r.Write(r.file(layout.Store), older) },
	"foreign": func(r *rig, _ string) {
		// In this store a workload of the same name is being deleted.
		other := newRig(r.t)
		other.Apply(pod("db", scratch))
		other.deleteWhileDown(workloadRef("db"))
		r.Write(r.file(layout.Store), r.read(other.file(layout.Store)))
	},
	"missing with the journal": func(r *rig, _ string) {
		r.damage(layout.Store, "missing")
		r.damage(layout.Journal, "missing")
	},
}

// afterLosingTheStore runs a story on mounts that the store knows nothing of.
func afterLosingTheStore(t *testing.T, story func(*rig, []canary)) {
	t.Parallel()
	for how, lose := range storeLosses {
		t.Run(how, func(t *testing.T) {
			r := withDriver(t)
			r.server.Stop()
			older := r.read(r.file(layout.Store))
			r.serve()
			canaries := r.live("db", everything)
			r.server.Kill()
			lose(r, older)
			r.OK("get", "workloads").Want(0, "db", "unknown", "store")
			// The second start finds a store that is sound, and still says nothing of db.
			for range 2 {
				r.server.Kill()
				r.serve()
				r.settle()
				r.OK("get", "workloads").Want(0, "db", "unknown", "store")
			}
			r.wantUntouched(canaries)
			r.wantNoTeardown()
			story(r, canaries)
		})
	}
}

func TestApplyAdoptsTheMountsOfALostStore(t *testing.T) {
	afterLosingTheStore(t, func(r *rig, canaries []canary) {
		r.Apply(everything)
		r.wantKept(canaries)
		r.wantNoTeardown()
		if volumes := r.driver.Volumes(); len(volumes) != 1 {
			r.t.Errorf("the claim did not find its volume again: %v", volumes)
		}
		r.Delete(everything)
		r.finish()
	})
}

func TestOnlyReleaseTearsDownWhatNothingExplains(t *testing.T) {
	afterLosingTheStore(t, func(r *rig, canaries []canary) {
		r.Run("delete", "workload", "db").Want(1, "volume release")
		r.wantUntouched(canaries)
		r.OK("volume", "release", "db")
		r.finish()
		r.Apply(everything)
		r.wantHandedOut(append(only("data", canaries), only("local", canaries)...))
	})
}

// withNoRecordAtAll returns mounts that have lost their store, journal and markers.
func withNoRecordAtAll(t *testing.T) (*rig, []canary) {
	r := withDriver(t)
	canaries := r.live("db", everything)
	r.server.Kill()
	r.damage(layout.Store, "missing")
	r.damage(layout.Journal, "missing")
	r.eachMarker(os.Remove)
	r.serve()
	r.settle()
	for _, c := range canaries {
		r.awaitReport("volume release " + c.dir)
	}
	r.wantUntouched(canaries)
	r.wantNoTeardown()
	return r, canaries
}

func TestMountsWithNoRecordAtAllAreReleasedByPath(t *testing.T) {
	r, canaries := withNoRecordAtAll(t)
	for _, c := range canaries {
		r.OK("volume", "release", c.dir)
	}
	if left := r.Mounts(); len(left) > 0 {
		t.Errorf("still mounted: %v", left)
	}
	r.WantFile(filepath.Join(r.driver.VolumeDir(r.driver.Volumes()[0].Handle), "password"), only("data", canaries)[0].text)
}

func TestReleaseRefusesWhatIsStillWanted(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db"))
	for _, name := range []string{"db", canaries[0].dir, r.driver.Volumes()[0].Handle} {
		r.Run("volume", "release", name).Want(1, "still wanted")
	}
	r.wantKept(canaries)
	r.finish("db")
}

func TestLostIdentityIsTakenFromTheStore(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", everything)
	r.server.Kill()
	r.Must(os.Remove(r.file(layout.Identity)))
	r.serve()
	r.wantKept(canaries)
	r.finish("db")
}

// fill leaves no room on the filesystem of a directory.
func (r *rig) fill(dir string) {
	file, err := os.CreateTemp(dir, "filler")
	r.Must(err)
	defer file.Close()
	for err == nil {
		_, err = file.Write(make([]byte, 1<<20))
	}
	if !errors.Is(err, unix.ENOSPC) {
		r.t.Fatal(err)
	}
}

func TestDeleteAndDestroyWorkOnAFullDisk(t *testing.T) {
	t.Parallel()
	for how, then := range map[string]func(*rig){
		"served":    func(*rig) {},
		"restarted": func(r *rig) { r.server.Kill(); r.serve() },
		"alone":     func(r *rig) { r.server.Kill() },
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.Must(unix.Mount("", r.Dir, "", unix.MS_REMOUNT, "size=16m"))
			r.driver = r.Driver(testdriver.Config{})
			r.serve()
			canaries := r.live("db", everything)
			r.fill(only("local", canaries)[0].dir)
			then(r)
			r.fill(r.Dir)
			r.OK("delete", "workload", "db")
			r.WantNothingLeft()
			r.fill(r.Dir)
			r.OK("delete", "claim", "local")
			r.OK("delete", "claim", "db")
			r.fill(r.Dir)
			r.OK("volume", "destroy", "local")
			if left := r.glob(layout.Volumes + "/*/*"); len(left) > 0 {
				t.Errorf("left: %v", left)
			}
			r.Apply(pod("next", scratch))
		})
	}
}
