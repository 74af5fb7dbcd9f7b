package local

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/linux/flight"
)

// scrapePatience is short enough that a scrape, which may wait for it twice and for
// healthPatience once, ends within Prometheus' default timeout.
const scrapePatience = 2 * time.Second

// scrapes is what the daemon keeps from one scrape of its metrics to the next.
type scrapes struct {
	census     flight.Group[struct{}, metrics.Census]
	quarantine flight.Group[struct{}, points.Quarantined]
	// counted is used only by the one call that quarantine lets run.
	counted points.Quarantined
}

// Census counts the volumes, and the warnings that a function lists.
func (m *Machine) Census(ctx context.Context, warnings func() []string) (metrics.Census, error) {
	return m.scrapes.census.Ask(ctx, struct{}{}, scrapePatience, func() (metrics.Census, error) {
		census := metrics.Census{Warnings: len(warnings())}
		m.Loop.Do(func() {
			if m.Controller != nil {
				census.Volumes = m.Controller.CountVolumes()
			}
		})
		return census, nil
	})
}

// Quarantined implements metrics.Daemon.
func (m *Machine) Quarantined(ctx context.Context) (bytes int64, entries int, err error) {
	counted, err := m.scrapes.quarantine.Ask(ctx, struct{}{}, scrapePatience, func() (_ points.Quarantined, err error) {
		m.scrapes.counted, err = m.Helper.CountQuarantine(m.Ctx, m.scrapes.counted)
		return m.scrapes.counted, err
	})
	return counted.Bytes, counted.Entries, err
}
