package mounts_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

func Benchmark10000Mounts(b *testing.B) {
	dir := scratch(b)
	var last string
	for i := range 10000 {
		last = tmpfs(b, "tmpfs", dir, "pods", strconv.Itoa(i), "volumes/kubernetes.io~projected/kube-api-access")
	}
	table := read(b)
	for _, c := range []struct {
		name string
		run  func() error
	}{
		{"Read", func() error { _, err := mounts.Read(); return err }},
		{"MobyGetMounts", func() error { _, err := mountinfo.GetMounts(nil); return err }},
		{"At", func() error { _, _, err := mounts.At(last); return err }},
		{"Holding", func() error { table.Holding(last); return nil }},
		{"Under", func() error { table.Under(dir); return nil }},
		{"ScanNamespaces", func() error { _, err := mounts.ScanNamespaces(b.Context()); return err }},
		{"ScanUsage", func() error { _, err := mounts.ScanUsage(b.Context()); return err }},
		{"WatchStart", func() error {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			if err := mounts.Watch(ctx, func(mounts.Table) { cancel() }, nil); !errors.Is(err, context.Canceled) {
				return err
			}
			return nil
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			start := cpuTime(b)
			for b.Loop() {
				check(b, c.run())
			}
			b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N), "cpu-ns/op")
		})
	}
	b.Run("WatchOneChange", func(b *testing.B) { benchmarkChange(b, mkdir(b, dir, "point")) })
}

// cpuTime is steadier than the clock on a busy machine.
func cpuTime(b *testing.B) int64 {
	var used unix.Rusage
	check(b, unix.Getrusage(unix.RUSAGE_SELF, &used))
	return used.Utime.Nano() + used.Stime.Nano()
}

// benchmarkChange times from the return of mount or umount to the callback.
func benchmarkChange(b *testing.B, point string) {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var spent time.Duration
	var since time.Time
	seen := 0
	change := func() {
		if seen%2 == 0 {
			check(b, unix.Mount("tmpfs", point, "tmpfs", 0, ""))
		} else {
			check(b, unix.Unmount(point, 0))
		}
		since = time.Now()
	}
	err := mounts.Watch(ctx, func(mounts.Table) { change() }, func(mounts.Change) {
		spent += time.Since(since)
		if seen++; seen < 2*b.N {
			change()
		} else {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		b.Fatal(err)
	}
	b.ReportMetric(float64(spent.Nanoseconds())/float64(seen), "ns/op")
}
