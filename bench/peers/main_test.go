//go:build system

package peers

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// size chooses by -short.
func size[T int | time.Duration](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// samples holds a benchmark's series. Each name ends in its unit.
type samples map[string][]float64

func (s samples) add(name string, value float64) {
	s[name] = append(s[name], math.Round(value*1000)/1000)
}

func (s samples) addTime(name string, d time.Duration) { s.add(name+"-ms", d.Seconds()*1000) }

// report prints the medians, and gives bench/run all the samples.
func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, values := range s {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], name)
	}
	results{Samples: s}.keep(b)
}

// results is what bench/report reads.
type results struct {
	About   []string `json:"about"`
	Samples samples  `json:"samples"`
}

func (r results) keep(b *testing.B) {
	path := os.Getenv("BELAY_BENCH_SAMPLES")
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(r), file.Close())
	}
	if err != nil {
		b.Fatal(err)
	}
}

// atOnce does something for all the items at the same time.
func atOnce[T any](items []T, do func(T) error) error {
	if len(items) == 1 {
		return do(items[0])
	}
	var all sync.WaitGroup
	errs := make([]error, len(items))
	for i, item := range items {
		all.Go(func() { errs[i] = do(item) })
	}
	all.Wait()
	return errors.Join(errs...)
}
