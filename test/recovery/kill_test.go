package recovery

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// life is the whole life of the workload db and its claim, which a crash cuts
// short, beside a bystander that must notice nothing.
type life struct {
	*rig
	manifest  string
	bystander []canary
	// planted is set once db has been ready.
	planted []canary
	// workloadGone is set once the claim's deletion may have been asked for.
	workloadGone bool
}

func newLife(t *testing.T, driver string, more ...string) *life {
	l := &life{rig: newRig(t), manifest: claim("db", "test") + pod("db", append(more, data("db"))...)}
	if driver == testdriver.DefaultName {
		l.startDriver()
	}
	l.serve()
	l.bystander = l.live("bystander", class(driver)+secret+claim("bystander", "test")+pod("bystander", data("bystander")))
	return l
}

// run returns an error as soon as belay is dead.
func (l *life) run() (err error) {
	if err := l.up(l.manifest); err != nil {
		return err
	}
	if l.planted, err = l.plant("db"); err != nil {
		return err
	}
	if err := l.down(workloadRef("db")); err != nil {
		return err
	}
	l.workloadGone = true
	return l.down(claimRef("db"))
}

// fates are what becomes of the workload while belay is dead.
var fates = map[string]func(*life){
	// Where its deletion had begun, it is kept by being applied again.
	"kept": func(l *life) {
		l.serve()
		list, err := l.api.Workloads().List(l.ctx, client.Query{})
		l.Must(err)
		stored := func(w api.Workload) bool { return w.Name == "db" && !w.Created.IsZero() && w.Deleted.IsZero() }
		if slices.ContainsFunc(list.Items, stored) {
			l.Must(l.ready(workloadRef("db")))
			l.wantKept(l.planted)
			if l.driver != nil {
				l.wantNoTeardown()
			}
		} else {
			l.Must(l.gone(workloadRef("db")))
		}
		l.comeBack()
		l.wantKept(l.bystander)
		l.finish("db", "bystander")
	},
	"deleted": func(l *life) {
		l.deleteWhileDown(workloadRef("db"))
		l.serve()
		l.Must(l.gone(workloadRef("db")))
		l.wantKept(l.bystander)
		l.finish("bystander")
		if l.planted != nil && !l.workloadGone {
			l.comeBack()
			l.finish("db")
		}
	},
}

// comeBack applies the workload again. It finds its data, unless the claim was deleted.
func (l *life) comeBack() {
	l.t.Helper()
	if l.workloadGone {
		l.Must(l.down(claimRef("db")))
		l.planted = nil
	}
	l.Must(l.up(l.manifest))
	l.wantHandedOut(only("data", l.planted))
}

// end wants no volume to outlive its claim, not even one whose creation was cut short.
func (l *life) end() {
	l.t.Helper()
	l.Must(l.down(claimRef("db"), claimRef("bystander")))
	sandbox.Eventually(l.t, func() error {
		if err := l.emptyTrash(); err != nil {
			return err
		}
		volumes, err := l.api.Volumes().List(l.ctx, client.Query{})
		if files := l.glob(layout.Volumes + "/*/*"); len(volumes.Items)+len(files) > 0 {
			return fmt.Errorf("left: %+v %v", volumes.Items, files)
		}
		if l.driver != nil && len(l.driver.Volumes()) > 0 {
			return fmt.Errorf("left at the driver: %v", l.driver.Volumes())
		}
		return err
	})
}

func TestKillAroundEveryDriverCall(t *testing.T) {
	t.Parallel()
	for _, method := range []testdriver.Method{
		testdriver.Create, testdriver.Attach, testdriver.Stage, testdriver.Publish,
		testdriver.Unpublish, testdriver.Unstage, testdriver.Detach, testdriver.Delete,
	} {
		for _, when := range []string{"before", "after"} {
			for name, fate := range fates {
				t.Run(when+" "+string(method)+"/"+name, func(t *testing.T) {
					t.Parallel()
					l := newLife(t, testdriver.DefaultName)
					l.driver.Inject(testdriver.Fault{Method: method, After: when == "after", Stall: true})
					ended := make(chan error, 1)
					go func() { ended <- l.run() }()
					l.driver.WaitStalled(1)
					l.server.Kill()
					t.Log(<-ended)
					l.driver.Clear()
					l.wantUntouched(l.bystander)
					fate(l)
					l.end()
				})
			}
		}
	}
}

// sweep kills belay at the first fault point, then at the second, and so on
// until a story ends before its point is reached. It wants each of the points
// to have been among them.
func sweep(t *testing.T, story func(t *testing.T, fault string) harness.Result, points ...string) {
	t.Parallel()
	var deaths strings.Builder
	for n, killed := 1, true; killed && !t.Failed(); n++ {
		killed = false
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			result := story(t, fmt.Sprintf("BELAY_FAULT=any:%d", n))
			killed = strings.Contains(result.Stderr, "fault: killed at")
			deaths.WriteString(result.Stderr)
		})
	}
	for _, point := range points {
		if !t.Failed() && !strings.Contains(deaths.String(), "fault: killed at "+point) {
			t.Errorf("belay was never killed at %s", point)
		}
	}
}

var syncPoints = []string{"store.before", "store.after", "journal.before", "journal.after"}

func sweepLife(t *testing.T, driver string, more ...string) {
	t.Parallel()
	for name, fate := range fates {
		t.Run(name, func(t *testing.T) {
			sweep(t, func(t *testing.T, fault string) harness.Result {
				l := newLife(t, driver, more...)
				l.server.Stop()
				l.serve(fault)
				if err := l.run(); err != nil {
					t.Log(err)
					l.server.Wait().Want(harness.Killed, "fault: killed at")
				}
				result := l.server.Kill()
				l.wantUntouched(l.bystander)
				fate(l)
				l.end()
				return result
			}, syncPoints...)
		})
	}
}

func TestKillAroundEverySyncWithCSI(t *testing.T) { sweepLife(t, testdriver.DefaultName) }

func TestKillAroundEverySyncWithBuiltIns(t *testing.T) {
	sweepLife(t, api.ClassDir, scratch, memory, keys)
}

// The first command makes the store and the journal too, and runs with no `serve`.
func TestKillAroundEverySyncOfTheFirstCommand(t *testing.T) {
	text := claim("db", api.ClassDir) + pod("db", data("db"))
	sweep(t, func(t *testing.T, fault string) harness.Result {
		r := newRig(t)
		result := r.Feed(text, fault, "apply", "-f", "-").Wait()
		if again := r.Apply(text); strings.Contains(again.Stderr, "damaged") {
			t.Errorf("a crash is taken for damage:\n%v", again)
		}
		_, err := harness.MountID(r.Path("db", "data"))
		r.Must(err)
		r.OK("delete", "workload", "db")
		r.WantNothingLeft()
		return result
	}, syncPoints...)
}

func TestStoppingLeavesEveryMountAlone(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", secret+onCSI("db", scratch, memory, keys))
	for range 2 {
		r.server.Stop()
		r.wantUntouched(canaries)
		r.serve()
		r.wantKept(canaries)
	}
	r.wantNoTeardown()
	for _, path := range append(r.glob("*/*/"+layout.MarkerName), r.file(layout.Journal)) {
		if strings.Contains(r.read(path), "swordfish") || strings.Contains(r.read(path), "c3dvcmRmaXNo") {
			t.Errorf("%s holds the secret", path)
		}
	}
	r.finish("db")
}

func TestVolumesAreKnownAndInUseBeforeTheirDriverReturns(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("db", onCSI("db", scratch))
	r.server.Kill()
	r.driver.Kill()
	r.serve()
	r.awaitReport("is not connected")
	r.Run("volume", "destroy", "db").Want(1, "db")
	r.OK("delete", "claim", "db", "--wait=false")
	r.settle()
	r.wantUntouched(canaries)
	r.driver.Restart()
	r.wantKept(canaries)
	r.wantNoTeardown()
	r.finish("db")
}

func TestUnstageThatOutlivesItsCallerIsSettledBeforeTheNextStage(t *testing.T) {
	r := withDriver(t)
	canaries := r.live("old", onCSI("old"))
	r.driver.Inject(testdriver.Fault{Method: testdriver.Unstage, Late: true, Times: 1})
	r.OK("delete", "workload", "old", "--wait=false")
	r.driver.WaitStalled(1)
	r.server.Kill()
	r.serve()
	r.Apply(pod("new", data("old")), "--wait=false")
	r.settle()
	r.driver.Release()
	canaries[0].workload = "new"
	r.Must(r.gone(workloadRef("old")))
	// If the late call took the new mount with it, belay must put that back.
	sandbox.Eventually(t, func() error {
		volume, err := r.api.Path(r.ctx, workloadRef("new"), "data")
		if err == nil {
			_, err = os.Stat(volume.Path + "/password")
		}
		return err
	})
	r.wantHandedOut(canaries)
	r.finish("new")
}
