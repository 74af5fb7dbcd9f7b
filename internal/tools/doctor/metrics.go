package doctor

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/belay-storage/belay/internal/tools/finding"
)

var (
	findingsMetric = prometheus.NewDesc("belay_doctor_findings", "Problems that the last run found and left.", []string{"code", "severity"}, nil)
	repairsMetric  = prometheus.NewDesc("belay_doctor_repairs_total", "Problems that --fix has cleared.", []string{"code"}, nil)
	skippedMetric  = prometheus.NewDesc("belay_doctor_skipped", "Things that the last run could not check.", nil, nil)
	lastRunMetric  = prometheus.NewDesc("belay_doctor_last_run_timestamp_seconds", "When the last run ended, or 0.", nil, nil)
	durationMetric = prometheus.NewDesc("belay_doctor_last_run_duration_seconds", "How long the last run took.", nil, nil)
)

// Metrics shows runs to Prometheus. Its zero value is ready, and it is safe for
// concurrent use.
type Metrics struct {
	mu sync.Mutex
	// findings keeps a series at zero once it has been seen, so that a graph shows the recovery.
	findings       map[series]int
	repairs        map[string]int
	skipped        int
	ended, seconds float64
}

type series struct {
	code     string
	severity finding.Severity
}

// Record replaces the last run with one that has just ended.
func (m *Metrics) Record(report Report, began time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.findings == nil {
		m.findings, m.repairs = map[series]int{}, map[string]int{}
	}
	for key := range m.findings {
		m.findings[key] = 0
	}
	for _, f := range report.Findings {
		if f.Repaired {
			m.repairs[f.Code]++
		} else {
			m.findings[series{f.Code, f.Severity}]++
		}
	}
	m.skipped, m.ended, m.seconds = len(report.Skipped), float64(time.Now().UnixMilli())/1000, time.Since(began).Seconds()
}

// Collector gives the metrics to a registry.
func (m *Metrics) Collector() prometheus.Collector { return prometheus.CollectorFunc(m.collect) }

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, count := range m.findings {
		out <- prometheus.MustNewConstMetric(findingsMetric, prometheus.GaugeValue, float64(count), key.code, string(key.severity))
	}
	for code, count := range m.repairs {
		out <- prometheus.MustNewConstMetric(repairsMetric, prometheus.CounterValue, float64(count), code)
	}
	out <- prometheus.MustNewConstMetric(skippedMetric, prometheus.GaugeValue, float64(m.skipped))
	out <- prometheus.MustNewConstMetric(lastRunMetric, prometheus.GaugeValue, m.ended)
	out <- prometheus.MustNewConstMetric(durationMetric, prometheus.GaugeValue, m.seconds)
}
