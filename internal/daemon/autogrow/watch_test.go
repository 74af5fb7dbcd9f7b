package autogrow

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// world is one volume, its claim and its driver. Its sizes are in mebibytes.
type world struct {
	*watch
	now time.Time

	size, filesystem, used, inodes int64
	// pool is the most that the volume's pool holds, and driver the most that its driver gives.
	pool, driver int64
	trash        int64
	// deferring and lying keep the filesystem from growing, with and without saying so.
	deferring, lying, unmounted bool

	growth   *api.Growth
	measured int
	requests []int64
	status   api.Growth
}

func newWorld(annotations ...string) *world {
	w := &world{now: time.Unix(1, 0), size: 1000, filesystem: 1000, pool: 1 << 30, driver: 1 << 30}
	use := model.Use{Source: model.Source{Name: "pv"}, Grow: map[string]string{}}
	for _, pair := range annotations {
		name, value, _ := strings.Cut(pair, "=")
		use.Grow["belay/grow-"+name] = value
	}
	w.watch = New(w, slog.New(slog.DiscardHandler)).newWatch(use)
	return w
}

// MeasureMounted gives the volume an inode for each mebibyte.
func (w *world) MeasureMounted(context.Context, model.Source) (api.Usage, bool) {
	w.measured++
	return api.Usage{
		State: api.UsageMeasured, Used: new(w.used * mebibyte), Available: new((w.filesystem - w.used) * mebibyte),
		Inodes: &api.Inodes{Used: w.inodes, Available: w.filesystem - w.inodes},
	}, !w.unmounted
}

func (w *world) Glance(context.Context, model.Source) (Counts, bool) {
	return Counts{uint64(w.filesystem), uint64(w.filesystem - w.used), uint64(w.filesystem - w.inodes)}, !w.unmounted
}

func (w *world) Pool(context.Context, model.Source) (api.Pool, error) {
	return api.Pool{Size: w.pool * mebibyte, Free: (w.pool - w.size - w.trash) * mebibyte, Trash: w.trash * mebibyte}, nil
}

func (w *world) Claim(context.Context, api.Ref) (api.Claim, error) {
	return api.Claim{Status: api.ClaimStatus{Volume: "pv", Size: w.size * mebibyte, Growth: w.growth}}, nil
}

func (w *world) Resize(_ context.Context, _ api.Ref, size int64) error {
	w.requests, w.growth = append(w.requests, size/mebibyte), nil
	switch {
	case size/mebibyte > w.driver:
		w.growth = &api.Growth{State: api.GrowthFailed, Size: size, Reason: "the array is full"}
	case w.deferring:
		w.size, w.growth = size/mebibyte, &api.Growth{State: api.GrowthDeferred, Size: size, Reason: "it takes a new mount"}
	case w.lying:
		w.size = size / mebibyte
	default:
		w.size, w.filesystem = size/mebibyte, size/mebibyte
	}
	return nil
}

func (w *world) ReportUngrown(all map[string]api.Growth) { w.status = all["pv"] }

// pass lets time go by while a writer writes that many mebibytes a second. It counts the looks.
func (w *world) pass(t *testing.T, length time.Duration, rate float64) (looks int) {
	t.Helper()
	began, used := w.now, w.used
	for ; w.now.Sub(began) < length; looks++ {
		w.now = w.now.Add(w.look(t.Context(), w.now))
		w.used = used + int64(rate*w.now.Sub(began).Seconds())
		if w.used > w.filesystem {
			t.Fatalf("the writer ran out of room after %s, with the requests %v", w.now.Sub(began), w.requests)
		}
	}
	return looks
}

func TestWhatIsAskedForAndWhatIsSaid(t *testing.T) {
	const limit = "limit=10Gi"
	for name, c := range map[string]struct {
		world    *world
		prepare  func(*world)
		requests []int64
		state    api.GrowthState
		reason   string
	}{
		"below the default threshold":    {world: newWorld(limit), prepare: func(w *world) { w.used = 799 }},
		"at the default threshold":       {world: newWorld(limit), prepare: func(w *world) { w.used = 800 }, requests: []int64{1250}},
		"far past its threshold":         {world: newWorld(limit, "at=50%"), prepare: func(w *world) { w.used = 995 }, requests: []int64{2189}},
		"out of inodes":                  {world: newWorld(limit), prepare: func(w *world) { w.used, w.inodes = 1, 850 }, requests: []int64{1250}},
		"not mounted here":               {world: newWorld(limit), prepare: func(w *world) { w.used, w.unmounted = 900, true }},
		"without a limit":                {newWorld("at=80%"), func(w *world) { w.used = 900 }, nil, api.GrowthFailed, "belay/grow-limit"},
		"near its limit":                 {newWorld("limit=1100Mi"), func(w *world) { w.used = 900 }, []int64{1100}, api.GrowthLimited, "limit of 1100Mi"},
		"above its limit":                {newWorld("limit=500Mi"), func(w *world) { w.used = 900 }, nil, api.GrowthLimited, "limit of 500Mi"},
		"in a small pool":                {newWorld(limit), func(w *world) { w.used, w.pool = 900, 1200 }, []int64{1080}, api.GrowthFailed, "no room"},
		"beside the trash":               {newWorld(limit), func(w *world) { w.used, w.pool, w.trash = 900, 2000, 750 }, []int64{1050}, api.GrowthFailed, "no room"},
		"about to fill beside the trash": {newWorld(limit), func(w *world) { w.used, w.pool, w.trash = 990, 2000, 800 }, []int64{1064}, api.GrowthFailed, "no room"},
		"with a driver that has less":    {world: newWorld(limit), prepare: func(w *world) { w.used, w.driver = 800, 1100 }, requests: []int64{1250, 1125, 1062}},
		"with a driver that has none": {
			newWorld(limit), func(w *world) { w.used, w.driver = 800, 1000 }, []int64{1250, 1125, 1062, 1031, 1015, 1007}, api.GrowthFailed, "the array is full",
		},
		"that cannot grow while mounted": {newWorld(limit), func(w *world) { w.used, w.deferring = 800, true }, []int64{1250}, api.GrowthFailed, "new mount"},
		"that does not show its growth":  {newWorld(limit), func(w *world) { w.used, w.lying = 800, true }, []int64{1250}, api.GrowthFailed, "no more room"},
	} {
		t.Run(name, func(t *testing.T) {
			w := c.world
			c.prepare(w)
			w.pass(t, 40*time.Second, 0)
			if !slices.Equal(w.requests, c.requests) || w.status.State != c.state || !strings.Contains(w.status.Reason, c.reason) {
				t.Errorf("it asked for %v, and says %+v", w.requests, w.status)
			}
		})
	}
}

func TestWriterNeverRunsOutWhateverItsRate(t *testing.T) {
	for _, rate := range []float64{0.1, 5, 100, 390} {
		w := newWorld("limit=1Pi")
		w.pass(t, time.Hour, 0)
		w.pass(t, 20*time.Minute, rate)
		if w.size > 1000 && w.size > 3*w.used {
			t.Errorf("at %vMi a second it grew to %dMi for %dMi", rate, w.size, w.used)
		}
	}
}

func TestVolumeIsLookedAtMoreOftenTheFasterItFills(t *testing.T) {
	looks := func(rate float64) int {
		w := newWorld("limit=1Pi")
		return w.pass(t, 3*time.Second, rate)
	}
	if idle, busy := looks(0), looks(300); idle > 3 || busy <= 2*idle {
		t.Errorf("%d looks when idle, and %d when busy", idle, busy)
	}
}

func TestLimitIsNotPassedByRounding(t *testing.T) {
	for _, limit := range []int64{100e6, 1e9 + 1, 20e9, 1<<63 - 1} {
		p := policy{limit: limit}
		for size := int64(64 * mebibyte); !p.reached(size); {
			next := p.target(size, p.step(size, trend{share: 1, rate: 1}), math.MaxInt64)
			if next <= size || next > limit || next%4096 != 0 {
				t.Fatalf("with the limit %d, %d grows to %d", limit, size, next)
			}
			size = next
		}
	}
}

func TestIdleVolumeIsLookedAtEverySecondHoweverLarge(t *testing.T) {
	w := newWorld("limit=1Pi")
	w.size, w.filesystem = 100_000, 100_000
	if looks := w.pass(t, time.Minute, 0); looks != 60 || w.measured != 1 {
		t.Errorf("%d looks in a minute, of which %d were more than a glance", looks, w.measured)
	}
}
