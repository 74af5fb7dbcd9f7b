//go:build system

package restart

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/bench/internal/proc"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

// mount makes so many workloads ready, each on a claim of its own of class dir.
func mount(b *testing.B, h *harness.Host, c *client.Client, volumes int) (workloads []api.Ref) {
	const batch = 250
	for len(workloads) < volumes {
		var objects api.Objects
		for range min(batch, volumes-len(workloads)) {
			meta := api.Meta{Namespace: api.DefaultNamespace, Name: "w" + strconv.Itoa(len(workloads))}
			spec := api.WorkloadSpec{Volumes: []api.WorkloadVolume{{Name: "data", Claim: meta.Name}}}
			objects.Claims = append(objects.Claims, api.Claim{Meta: meta})
			objects.Workloads = append(objects.Workloads, api.Workload{Meta: meta, Spec: spec})
			workloads = append(workloads, meta.Ref(api.KindWorkload))
		}
		_, err := c.Apply(b.Context(), objects, client.ApplyOptions{})
		h.Must(err)
		h.Must(c.WaitReady(b.Context(), objects.Refs(), nil))
	}
	return workloads
}

func BenchmarkRestart(b *testing.B) {
	sandbox.NeedRoot(b)
	for _, volumes := range []int{500, 5000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			if testing.Short() && volumes > 500 {
				b.Skip("too large for -short")
			}
			h := harness.New(b)
			server := h.Serve()
			c := client.New(h.Root)
			defer c.Close()
			workloads := mount(b, h, c, volumes)
			before := h.Mounts()
			totals := map[string]float64{}
			for b.Loop() {
				server.Kill()
				began := time.Now()
				server = h.Start("serve")
				for !server.Exited() {
					_, err := c.Workloads().List(b.Context(), client.Query{Namespace: api.DefaultNamespace, Name: workloads[0].Name})
					if !errors.Is(err, client.ErrUnreachable) {
						h.Must(err)
						break
					}
					time.Sleep(2 * time.Millisecond)
				}
				pid := server.PID()
				totals["serving-s"] += time.Since(began).Seconds()
				serving := proc.Of(b, pid)
				h.Must(c.WaitReady(b.Context(), workloads, nil))
				totals["confirmed-s"] += time.Since(began).Seconds()
				own, helper := proc.Of(b, pid), proc.Of(b, proc.Children(pid)...)
				totals["serving-cpu-s"] += serving.CPU.Seconds()
				totals["serving-MiB"] += serving.PeakRSS
				totals["confirmed-cpu-s"] += own.CPU.Seconds()
				totals["confirmed-MiB"] += own.PeakRSS
				totals["helper-cpu-s"] += helper.CPU.Seconds()
				totals["helper-MiB"] += helper.PeakRSS
			}
			for unit, total := range totals {
				b.ReportMetric(total/float64(b.N), unit)
			}
			b.ReportMetric(0, "ns/op")
			if after := h.Mounts(); len(before) < volumes || !slices.Equal(before, after) {
				b.Errorf("the mounts changed: %d before and %d after", len(before), len(after))
			}
			server.Kill()
		})
	}
}
