//go:build system

package restart

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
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

// usage is the processor time so far, and the peak of resident memory in MiB.
type usage struct {
	cpu time.Duration
	mib float64
}

func usageOf(h *harness.Host, pids ...string) (sum usage) {
	number := func(pid, file, after string, index int) float64 {
		text, err := os.ReadFile(filepath.Join("/proc", pid, file))
		h.Must(err)
		_, rest, _ := strings.Cut(string(text), after)
		n, err := strconv.ParseFloat(strings.Fields(rest)[index], 64)
		h.Must(err)
		return n
	}
	const userTicks, systemTicks, tick = 11, 12, 10 * time.Millisecond
	for _, pid := range pids {
		sum.cpu += time.Duration(number(pid, "stat", ") ", userTicks)+number(pid, "stat", ") ", systemTicks)) * tick
		sum.mib += number(pid, "status", "VmHWM:", 0) / 1024
	}
	return sum
}

func children(pid string) (pids []string) {
	lists, _ := filepath.Glob(filepath.Join("/proc", pid, "task/*/children"))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

func BenchmarkRestart(b *testing.B) {
	sandbox.NeedRoot(b)
	for _, volumes := range []int{500, 5000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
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
				pid := strconv.Itoa(server.PID())
				totals["serving-s"] += time.Since(began).Seconds()
				serving := usageOf(h, pid)
				h.Must(c.WaitReady(b.Context(), workloads, nil))
				totals["confirmed-s"] += time.Since(began).Seconds()
				own, helper := usageOf(h, pid), usageOf(h, children(pid)...)
				totals["serving-cpu-s"] += serving.cpu.Seconds()
				totals["serving-MiB"] += serving.mib
				totals["confirmed-cpu-s"] += own.cpu.Seconds()
				totals["confirmed-MiB"] += own.mib
				totals["helper-cpu-s"] += helper.cpu.Seconds()
				totals["helper-MiB"] += helper.mib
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
