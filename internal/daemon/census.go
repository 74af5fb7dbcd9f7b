package daemon

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/daemon/flight"
	"github.com/belay-storage/belay/internal/daemon/metrics"
)

// scrapePatience, twice over and with healthPatience, is within Prometheus'
// default timeout.
const scrapePatience = 2 * time.Second

// scrapes is what the daemon keeps between them.
type scrapes struct {
	census     flight.Group[struct{}, metrics.Census]
	quarantine flight.Group[struct{}, points.Quarantined]
	// counted belongs to the quarantine's flight.
	counted points.Quarantined
}

// Standing implements metrics.Daemon.
func (d *Daemon) Standing() (inTouch, leader bool) {
	if d.member == nil {
		return true, true
	}
	shut := d.member.gate.shut.Load()
	return shut != nil && shut.writes == nil, d.member.leading.Load()
}

// Census implements metrics.Daemon.
func (d *Daemon) Census(ctx context.Context) (metrics.Census, error) {
	return d.scrapes.census.Ask(ctx, struct{}{}, scrapePatience, func() (metrics.Census, error) {
		census := metrics.Census{Warnings: len(local{d}.Warnings())}
		d.loop.Do(func() {
			if d.controller != nil {
				census.Volumes = d.controller.CountVolumes()
			}
		})
		return census, nil
	})
}

// Quarantined implements metrics.Daemon.
func (d *Daemon) Quarantined(ctx context.Context) (bytes int64, entries int, err error) {
	counted, err := d.scrapes.quarantine.Ask(ctx, struct{}{}, scrapePatience, func() (_ points.Quarantined, err error) {
		d.scrapes.counted, err = d.helper.CountQuarantine(d.ctx, d.scrapes.counted)
		return d.scrapes.counted, err
	})
	return counted.Bytes, counted.Entries, err
}
