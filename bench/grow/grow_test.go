//go:build system

package grow

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	firstSize = 512 << 20
	step      = 128 << 20
)

// side is a mounted filesystem, and one way to grow it.
type side struct {
	dir           string
	grow          func(size int64) error
	times, pauses []float64
}

func output(name string, args ...string) (string, error) {
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// ours is a request to `serve`, from when it is sent until the wait for it ends.
func ours(b *testing.B, h *harness.Host, kind string) *side {
	h.Serve()
	h.Apply(fmt.Sprintf(`
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: db}, provisioner: disk, parameters: {fsType: %s}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db}, spec: {storageClassName: db, resources: {requests: {storage: %d}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: db}}]}}`, kind, firstSize))
	c := client.New(h.Root)
	b.Cleanup(func() {
		c.Close()
		h.OK("delete", "pod", "db")
	})
	return &side{dir: h.Path("db", "v"), grow: func(size int64) error {
		changes, err := c.ResizeVolume(b.Context(), api.DefaultNamespace, "db", size)
		if err != nil {
			return err
		}
		return c.WaitGrown(b.Context(), api.RefsOf(changes), nil)
	}}
}

// floor reserves the room and syncs that, resizes the device, and runs the filesystem's tool.
func floor(b *testing.B, h *harness.Host, kind string) *side {
	image, err := os.Create(h.Dir + "/image")
	h.Must(err)
	dir := h.Dir + "/floor"
	h.Must(errors.Join(image.Truncate(firstSize), os.Mkdir(dir, 0o700)))
	_, err = output("mkfs."+kind, "-q", image.Name())
	h.Must(errors.Join(err, unix.Fallocate(int(image.Fd()), 0, 0, firstSize)))
	name, err := output("losetup", "--find", "--show", image.Name())
	h.Must(err)
	device, err := os.Open(name)
	h.Must(err)
	h.Must(unix.Mount(name, dir, kind, 0, ""))
	b.Cleanup(func() {
		h.Must(errors.Join(unix.Unmount(dir, 0), unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0), device.Close(), image.Close()))
	})
	tool := map[string][]string{"xfs": {"xfs_growfs", dir}, "ext4": {"resize2fs", name}}[kind]
	return &side{dir: dir, grow: func(size int64) error {
		if err := errors.Join(unix.Fallocate(int(image.Fd()), 0, size-step, step), image.Sync(), unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0)); err != nil {
			return err
		}
		_, err := output(tool[0], tool[1:]...)
		return err
	}}
}

// measure grows the filesystem beneath a writer that syncs each of its writes.
func (s *side) measure(h *harness.Host, size int64) error {
	file, err := os.Create(s.dir + "/log")
	h.Must(err)
	defer file.Close()
	var stop atomic.Bool
	var longest time.Duration
	writing, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		page := bytes.Repeat([]byte{'x'}, 8<<10)
		for n := 0; n == 0 || err == nil && !stop.Load(); n++ {
			start := time.Now()
			_, err = file.WriteAt(page, int64(n%1024*len(page)))
			err = errors.Join(err, file.Sync())
			if n == 0 {
				close(writing)
			} else {
				longest = max(longest, time.Since(start))
			}
		}
		ended <- err
	}()
	<-writing
	start := time.Now()
	err = s.grow(size)
	s.times = append(s.times, float64(time.Since(start)))
	stop.Store(true)
	h.Must(<-ended)
	s.pauses = append(s.pauses, float64(longest))
	var stat unix.Statfs_t
	h.Must(unix.Statfs(s.dir, &stat))
	if capacity := int64(stat.Blocks) * int64(stat.Bsize); err == nil && capacity < size*8/10 { //nolint:unconvert // Bsize is narrower on some machines
		return fmt.Errorf("%s has %d bytes, after growing to %d", s.dir, capacity, size)
	}
	return err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkResize adds 128 MiB in each round. Its targets are an x-floor of at most 2,
// and a pause-x-floor of at most 1.
func BenchmarkResize(b *testing.B) {
	sandbox.NeedRoot(b)
	sandbox.NeedPrograms(b, "losetup", "mkfs.xfs", "xfs_growfs", "mkfs.ext4", "resize2fs")
	for _, kind := range []string{"xfs", "ext4"} {
		b.Run(kind, func(b *testing.B) {
			h := harness.New(b)
			bare, belay := floor(b, h, kind), ours(b, h, kind)
			sides, size := []*side{bare, belay}, int64(firstSize)
			for b.Loop() {
				size += step
				for _, s := range sides {
					err := s.measure(h, size)
					if err != nil && s == bare && strings.Contains(err.Error(), "Permission denied") {
						b.Skip("this machine cannot grow a mounted ext4, which takes CAP_SYS_RESOURCE")
					}
					h.Must(err)
				}
				slices.Reverse(sides)
			}
			b.ReportMetric(median(belay.times), "ns/op")
			b.ReportMetric(median(belay.times)/median(bare.times), "x-floor")
			b.ReportMetric(median(belay.pauses)/1e6, "pause-ms")
			b.ReportMetric(median(belay.pauses)/median(bare.pauses), "pause-x-floor")
		})
	}
}
