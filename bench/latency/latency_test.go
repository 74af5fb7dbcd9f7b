//go:build system

package latency

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { harness.Main(m) }

type samples []time.Duration

func (s *samples) time(fn func()) {
	start := time.Now()
	fn()
	*s = append(*s, time.Since(start))
}

func (s samples) report(b *testing.B, name string, percentiles ...int) {
	slices.Sort(s)
	for _, p := range percentiles {
		b.ReportMetric(s[len(s)*p/100].Seconds()*1000, fmt.Sprintf("%s-p%d-ms", name, p))
	}
}

func BenchmarkRequest(b *testing.B) {
	b.Run("attach", func(b *testing.B) { measure(b, testdriver.Config{}) })
	b.Run("no-attach", func(b *testing.B) { measure(b, testdriver.Config{NoAttach: true}) })
}

func measure(b *testing.B, config testdriver.Config) {
	h := harness.New(b)
	syncPage := pageOnDisk(b, h)
	h.Driver(config)
	h.Serve()
	c := client.New(h.Root)
	defer c.Close()
	up := func(objects api.Objects) {
		_, err := c.Apply(b.Context(), objects, client.ApplyOptions{})
		h.Must(err)
		h.Must(c.WaitReady(b.Context(), objects.Refs(), nil))
	}
	down := func(objects api.Objects) {
		_, err := c.Delete(b.Context(), objects.Refs()...)
		h.Must(err)
		h.Must(c.WaitGone(b.Context(), objects.Refs(), nil))
	}
	up(api.Objects{Classes: []api.Class{{
		Meta: api.Meta{Name: "csi"}, Spec: api.ClassSpec{Driver: testdriver.DefaultName, Reclaim: api.Delete},
	}}})
	// The first request also waits for the driver to connect and the helper to start.
	up(app("first"))
	down(app("first"))

	var ready, gone, syncs samples
	for b.Loop() {
		objects := app(fmt.Sprint("app", len(ready)))
		ready.time(func() { up(objects) })
		if mounted := h.Mounts(); len(mounted) != 2 {
			b.Fatalf("ready with the mounts %v, not a stage and a target", mounted)
		}
		gone.time(func() { down(objects) })
		syncs.time(syncPage)
	}
	h.WantNothingLeft()
	b.ReportMetric(0, "ns/op")
	ready.report(b, "ready", 10, 50, 90)
	gone.report(b, "gone", 10, 50, 90)
	syncs.report(b, "fdatasync", 50)
}

func app(name string) api.Objects {
	meta := api.Meta{Namespace: api.DefaultNamespace, Name: name}
	return api.Objects{
		Claims:    []api.Claim{{Meta: meta, Spec: api.ClaimSpec{Class: new("csi")}}},
		Workloads: []api.Workload{{Meta: meta, Spec: api.WorkloadSpec{Volumes: []api.WorkloadVolume{{Name: "data", Claim: name}}}}},
	}
}

// pageOnDisk returns a function that overwrites one page beside the root and syncs it.
func pageOnDisk(b *testing.B, h *harness.Host) func() {
	var filesystem unix.Statfs_t
	h.Must(unix.Statfs(h.Dir, &filesystem))
	if filesystem.Type == unix.TMPFS_MAGIC {
		sandbox.Skip(b, "TMPDIR is in memory, where a sync costs nothing; set it to a directory on a disk")
	}
	file, err := os.Create(filepath.Join(h.Dir, "page"))
	h.Must(err)
	b.Cleanup(func() { file.Close() })
	page := make([]byte, os.Getpagesize())
	write := func() {
		_, err := file.WriteAt(page, 0)
		h.Must(err)
		h.Must(unix.Fdatasync(int(file.Fd())))
	}
	write()
	return write
}
