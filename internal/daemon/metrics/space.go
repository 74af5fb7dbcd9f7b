package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/belay-storage/belay/api"
)

// Space is a node's pools, and the claims whose volumes it keeps or has mounted.
// Each claim has its usage.
type Space struct {
	Claims []api.Claim
	Pools  []api.Pool
}

func ofClaim(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"namespace", "claim"}, nil)
}

var (
	usedBytes       = ofClaim("belay_volume_used_bytes", "What a claim's volume holds.")
	availableBytes  = ofClaim("belay_volume_available_bytes", "What can still be written to a volume that has a limit.")
	usedInodes      = ofClaim("belay_volume_used_inodes", "Files and directories in a volume.")
	availableInodes = ofClaim("belay_volume_available_inodes", "Files and directories that can still be made in a volume.")
	healthy         = ofClaim("belay_volume_healthy", "Whether a driver that reports health finds nothing wrong with a volume.")
	growthFailed    = ofClaim("belay_volume_growth_failed", "Whether a volume could not grow, or can only once it is released.")
	growthLimited   = ofClaim("belay_volume_growth_limited", "Whether a volume would grow by itself, but has reached its limit.")
)

// spaceScrape is a collector of its own, so that it waits alongside the other and not after it.
type spaceScrape struct{ daemon Daemon }

// Describe says nothing, because the series come and go with the volumes.
func (spaceScrape) Describe(chan<- *prometheus.Desc) {}

func (s spaceScrape) Collect(metrics chan<- prometheus.Metric) {
	space, _ := s.daemon.Space(context.Background()) // what is not known is left out
	for _, claim := range space.Claims {
		gauges(metrics).claim(claim)
	}
	for _, pool := range space.Pools {
		if pool.Path != "" { // two pools whose memos are damaged would have the same labels
			gauges(metrics).pool(pool)
		}
	}
}

func (out gauges) claim(claim api.Claim) {
	set := func(desc *prometheus.Desc, value float64) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, claim.Namespace, claim.Name)
	}
	usage := claim.Status.Usage
	if usage.State == api.UsageMeasured {
		set(usedBytes, float64(*usage.Used))
	}
	if usage.Available != nil {
		set(availableBytes, float64(*usage.Available))
	}
	if usage.Inodes != nil {
		set(usedInodes, float64(usage.Inodes.Used))
		set(availableInodes, float64(usage.Inodes.Available))
	}
	if usage.Health != nil {
		set(healthy, truth(usage.Health.State == api.HealthNormal))
	}
	var growth api.GrowthState
	if claim.Status.Growth != nil {
		growth = claim.Status.Growth.State
	}
	set(growthFailed, truth(growth == api.GrowthFailed || growth == api.GrowthDeferred))
	set(growthLimited, truth(growth == api.GrowthLimited))
}

func (out gauges) pool(pool api.Pool) {
	set := func(name, help string, value int64) { out.set(name, help, float64(value), "pool", pool.Path) }
	out.set("belay_pool_up", "Whether a pool is there and answers.", truth(pool.Reason == ""), "pool", pool.Path)
	if pool.Reason != "" {
		return
	}
	set("belay_pool_size_bytes", "The size of a pool's filesystem.", pool.Size)
	set("belay_pool_taken_bytes", "What is taken in a pool's filesystem, by volumes and all else.", pool.Taken)
	set("belay_pool_free_bytes", "What is free in a pool's filesystem.", pool.Free)
	set("belay_pool_promised_bytes", "The sum of the sizes of a pool's disk volumes.", pool.Promised)
	set("belay_pool_used_bytes", "What a pool's volumes hold, as far as it has been counted.", pool.Used)
	set("belay_pool_trash_bytes", "What a pool's trash takes.", pool.Trash)
	set("belay_pool_unreserved_volumes", "Volumes that fail once their pool is full.", int64(pool.Unreserved))
	if pool.Inodes != nil {
		set("belay_pool_used_inodes", "Files and directories in a pool's filesystem.", pool.Inodes.Used)
		set("belay_pool_available_inodes", "Files and directories that can still be made in a pool's filesystem.", pool.Inodes.Available)
	}
}
