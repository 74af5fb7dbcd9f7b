package points

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/core/node"
)

// batchProbeTimeout is how long one mount of a batch has to answer, since the rest wait
// for it.
const batchProbeTimeout = 50 * time.Millisecond

// ProbeAll probes points one after the other, at a fraction of the cost of a call for
// each. It reports which are healthy. At the first that is slow it stops, and reports the
// rest as not healthy.
func (h *Host) ProbeAll(ctx context.Context, all []node.Expectation) ([]bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slow := time.AfterFunc(batchProbeTimeout, cancel)
	defer slow.Stop()
	healthy := make([]bool, len(all))
	for i := 0; i < len(all) && ctx.Err() == nil; i++ {
		sighting, err := h.Probe(ctx, all[i])
		healthy[i] = err == nil && sighting.Health == node.Healthy
		slow.Reset(batchProbeTimeout)
	}
	return healthy, nil
}
