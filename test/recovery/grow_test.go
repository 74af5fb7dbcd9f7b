package recovery

import (
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// growth is a volume that grows under its workload, which a crash cuts short.
type growth struct {
	*rig
	manifest string
	from, to int64
	canaries []canary
}

func newGrowth(r *rig, manifest string, to int64) *growth {
	r.serve()
	g := &growth{rig: r, manifest: manifest, to: to, canaries: r.live("db", manifest)}
	g.from = g.claim().Status.Size
	return g
}

func newCSIGrowth(t *testing.T) *growth {
	r := newRig(t)
	r.driver = r.Driver(testdriver.Config{Expansion: testdriver.AtControllerAndNode})
	return newGrowth(r, onCSI("db"), 64<<20)
}

func (g *growth) claim() api.Claim { return harness.Get[api.Claim](g.Host, "claim", "db")[0] }

// resize returns an error as soon as belay is dead.
func (g *growth) resize() error {
	changes, err := g.api.ResizeVolume(g.ctx, api.DefaultNamespace, "db", g.to)
	if err != nil {
		return err
	}
	return g.api.WaitGrown(g.ctx, api.RefsOf(changes), nil)
}

// resume starts belay again. It wants the old size if the request was lost, and otherwise
// the new one with no further request, at the latest after the next mount.
func (g *growth) resume() (size int64) {
	g.t.Helper()
	g.wantUntouched(g.canaries)
	g.serve()
	g.wantKept(g.canaries)
	size = g.claim().Spec.Size
	if size != g.from && size != g.to {
		g.t.Fatalf("the claim asks for %d bytes", size)
	}
	if err := g.api.WaitGrown(g.ctx, []api.Ref{claimRef("db")}, nil); err != nil {
		if growth := g.claim().Status.Growth; growth == nil || growth.State != api.GrowthDeferred {
			g.t.Fatal(err)
		}
		g.Must(g.down(workloadRef("db")))
		g.Must(g.up(g.manifest))
		g.wantHandedOut(g.canaries)
	}
	if status := g.claim().Status; status.Size != size || status.Growth != nil {
		g.t.Fatalf("the claim asks for %d bytes, and has %+v", size, status)
	}
	return size
}

// killedAt lets the volume grow until belay dies at a fault point, if it reaches that.
func (g *growth) killedAt(fault string) harness.Result {
	g.server.Stop()
	g.serve(fault)
	g.t.Log(g.resize())
	return g.server.Kill()
}

func (g *growth) resumeCSI() {
	g.t.Helper()
	size := g.resume()
	if has, onNode := g.driver.Sizes(g.driver.Volumes()[0].Handle); has != size || size == g.to && onNode != size {
		g.t.Fatalf("the claim has %d bytes, the driver %d and the node %d", size, has, onNode)
	}
	g.wantNoTeardown()
	g.finish("db")
}

func TestKillAroundEveryCallOfAGrowth(t *testing.T) {
	t.Parallel()
	for _, method := range []testdriver.Method{testdriver.Expand, testdriver.NodeExpand} {
		for _, when := range []string{"before", "after"} {
			t.Run(when+" "+string(method), func(t *testing.T) {
				t.Parallel()
				g := newCSIGrowth(t)
				g.driver.Inject(testdriver.Fault{Method: method, After: when == "after", Stall: true})
				ended := make(chan error, 1)
				go func() { ended <- g.resize() }()
				g.driver.WaitStalled(1)
				g.server.Kill()
				t.Log(<-ended)
				g.driver.Clear()
				g.resumeCSI()
			})
		}
	}
}

func TestKillAroundEverySyncOfAGrowthWithCSI(t *testing.T) {
	sweep(t, func(t *testing.T, fault string) harness.Result {
		g := newCSIGrowth(t)
		result := g.killedAt(fault)
		g.resumeCSI()
		return result
	}, "store.before", "store.after")
}
