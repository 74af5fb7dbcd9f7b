// Package autogrow grows the volumes that ask for it before they are full. It looks
// only at those, and only while this node has them mounted. It asks for room as
// `belay volume resize` does, so it keeps nothing that a kill could lose.
package autogrow

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/scrub"
)

// Node is what a Grower needs of the node that it runs on. Each method returns in a
// bounded time.
type Node interface {
	// MeasureMounted reports false if the volume is not mounted here.
	MeasureMounted(context.Context, model.Source) (api.Usage, bool)
	// Glance is far cheaper than MeasureMounted, and only tells whether that is needed.
	// It reports false if it cannot tell.
	Glance(context.Context, model.Source) (Counts, bool)
	// Pool returns the size, free room and trash of the volume's pool. The size is zero if
	// there is no pool, or it has no limit.
	Pool(context.Context, model.Source) (api.Pool, error)
	Claim(context.Context, api.Ref) (api.Claim, error)
	Resize(ctx context.Context, claim api.Ref, size int64) error
	// ReportUngrown is given, by name, all the volumes that should grow and do not.
	ReportUngrown(map[string]api.Growth)
}

// Counts are figures of a filesystem that change whenever its fullness does.
type Counts struct{ Blocks, FreeBlocks, FreeInodes uint64 }

// Grower follows the volumes of one node.
type Grower struct {
	node Node
	log  *slog.Logger
	wake chan struct{}

	mu sync.Mutex
	// uses has, by the key of their assignment, the uses that ask to grow.
	uses map[string][]model.Use

	// reporting keeps the reports in order.
	reporting sync.Mutex
	ungrown   map[string]api.Growth
}

// New returns a grower that does nothing until it is run.
func New(node Node, log *slog.Logger) *Grower {
	return &Grower{node: node, log: log, wake: make(chan struct{}, 1), uses: map[string][]model.Use{}, ungrown: map[string]api.Growth{}}
}

// Set says which uses of an assignment ask to grow. It never blocks.
func (g *Grower) Set(key string, uses []model.Use) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(uses)+len(g.uses[key]) == 0 {
		return
	}
	g.uses[key] = uses
	if len(uses) == 0 {
		delete(g.uses, key)
	}
	g.changed()
}

// Reset forgets every assignment. It never blocks.
func (g *Grower) Reset() {
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.uses)
	g.changed()
}

func (g *Grower) changed() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// Run keeps one watch for each volume, until ctx ends.
func (g *Grower) Run(ctx context.Context) {
	type running struct {
		policy
		stop func()
	}
	watches := map[string]running{}
	for {
		wanted := g.wanted()
		for name, old := range watches {
			if use, ok := wanted[name]; !ok || policyOf(use.Grow) != old.policy || ctx.Err() != nil {
				old.stop()
				delete(watches, name)
			}
		}
		if ctx.Err() != nil {
			return
		}
		for name, use := range wanted {
			if _, ok := watches[name]; !ok {
				watches[name] = running{policyOf(use.Grow), g.start(ctx, use)}
			}
		}
		select {
		case <-g.wake:
		case <-ctx.Done():
		}
	}
}

// wanted is keyed by the volume's name.
func (g *Grower) wanted() map[string]model.Use {
	g.mu.Lock()
	defer g.mu.Unlock()
	wanted := map[string]model.Use{}
	for _, uses := range g.uses {
		for _, use := range uses {
			wanted[use.Source.Name] = use
		}
	}
	return wanted
}

func (g *Grower) start(ctx context.Context, use model.Use) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var ended sync.WaitGroup
	ended.Go(func() { g.newWatch(use).run(ctx) })
	return func() {
		cancel()
		ended.Wait()
	}
}

// report says why a volume does not grow, or with a zero growth that nothing holds it up.
func (g *Grower) report(source model.Source, growth api.Growth) {
	growth.Reason = scrub.Text(growth.Reason)
	g.reporting.Lock()
	defer g.reporting.Unlock()
	if g.ungrown[source.Name] == growth {
		return
	}
	delete(g.ungrown, source.Name)
	if growth.State != "" {
		g.ungrown[source.Name] = growth
		g.log.Warn(growth.Reason, "object", source.Claim.String())
	}
	g.node.ReportUngrown(maps.Clone(g.ungrown))
}
