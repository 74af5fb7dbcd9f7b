package metrics

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/belay-storage/belay/api"
)

// Daemon is what a scrape asks. Each method returns within seconds, whatever is stuck.
type Daemon interface {
	Healthy(context.Context) error
	Role() (inTouch, leader bool)
	Census(context.Context) (Census, error)
	Quarantined(context.Context) (bytes int64, entries int, err error)
	Space(context.Context) (Space, error)
}

// Census is what only the engine can tell.
type Census struct {
	// Volumes is nil unless this node has the controller.
	Volumes  map[api.State]int
	Warnings int
}

// Node gathers the metrics of one `serve`. It is safe for concurrent use.
type Node struct {
	version, commit string

	durations *prometheus.HistogramVec
	failures  *prometheus.CounterVec
	connected *prometheus.GaugeVec
	refusals  prometheus.Counter
	progress  progress
	recovery  recovery
}

// NewNode returns the metrics of a build.
func NewNode(version, commit string) *Node {
	return &Node{
		version: version, commit: commit,
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "belay_step_duration_seconds", Help: "How long calls to drivers took, failed ones too.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 60, 120},
		}, []string{"driver", "step"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "belay_step_errors_total", Help: "Calls to drivers that failed.",
		}, []string{"driver", "step", "code"}),
		connected: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "belay_driver_connected", Help: "Whether a driver that has connected since the start still is.",
		}, []string{"driver"}),
		refusals: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "belay_deletions_refused_total", Help: "Attempts to delete a directory that were refused because of a mount.",
		}),
		progress: progress{byKey: map[string][]place{}},
	}
}

// Serve answers /metrics and /healthz for a daemon, until stop is called.
func (n *Node) Serve(listener net.Listener, daemon Daemon) (stop func()) {
	return Serve(listener, daemon.Healthy, n.durations, n.failures, n.connected, n.refusals, scrape{n, daemon}, spaceScrape{daemon},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

type scrape struct {
	*Node
	daemon Daemon
}

// Describe says nothing, because some series are there only at times.
func (scrape) Describe(chan<- *prometheus.Desc) {}

// Collect leaves out what it cannot learn now, so that nothing stale passes for new.
func (s scrape) Collect(metrics chan<- prometheus.Metric) {
	ctx, out := context.Background(), gauges(metrics)
	out.set("belay_build_info", "What was built.", 1, "version", s.version, "commit", s.commit, "goversion", runtime.Version())
	out.set("belay_healthy", "Whether /healthz passes.", truth(s.daemon.Healthy(ctx) == nil))
	inTouch, leader := s.daemon.Role()
	out.set("belay_store_reachable", "Whether this node can use its store.", truth(inTouch))
	out.set("belay_leader", "Whether this node is the controller.", truth(leader))

	if census, err := s.daemon.Census(ctx); err == nil {
		out.set("belay_warnings", "Warnings that belay get prints on this node.", float64(census.Warnings))
		for _, state := range volumeStates {
			if census.Volumes != nil {
				out.set("belay_volumes", "Persistent volumes of the cluster, from its controller.", float64(census.Volumes[state]), "state", string(state))
			}
		}
	}
	if bytes, entries, err := s.daemon.Quarantined(ctx); err == nil {
		out.set("belay_quarantine_bytes", "Disk space that the root's quarantine takes.", float64(bytes))
		out.set("belay_quarantine_entries", "Entries in the root's quarantine.", float64(entries))
	}

	counts, oldest := s.progress.sum(time.Now())
	for _, step := range nodeSteps {
		out.set("belay_workload_volumes", "Volumes of this node's workloads at each step.", float64(counts[step]), "step", string(step))
	}
	for _, step := range unfinishedSteps {
		out.set("belay_oldest_step_age_seconds", "How long the oldest volume at a step has been on its way, or 0.", oldest[step].Seconds(), "step", string(step))
	}

	for result, count := range s.recovery.volumes {
		out.set("belay_recovery_volumes", "Volumes that this start found, by what it found of them.", float64(count), "result", result)
	}
	out.set("belay_recovery_journal_lost", "Whether this start found the journal damaged, or missing beside mount points.", truth(s.recovery.journalLost))
	out.set("belay_recovery_duration_seconds", "How long this start took to read the journal and the mount table.", s.recovery.took.Seconds())
}

var volumeStates = []api.State{api.StateWaiting, api.StateAvailable, api.StateBound, api.StateRetained, api.StateDeleting}

type gauges chan<- prometheus.Metric

// set takes labels as names and values in turn.
func (out gauges) set(name, help string, value float64, labels ...string) {
	fixed := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		fixed[labels[i]] = labels[i+1]
	}
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, fixed), prometheus.GaugeValue, value)
}

func truth(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
