//go:build system

package peers

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/bench/internal/proc"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

var noAttach = testdriver.Config{NoAttach: true}

// besideFloor gives belay and the floor the same requests, in turn.
func besideFloor(s *belay, row string, rounds int, requests ...request) {
	var f *floor
	s.aside(func() { f = newFloor(s.rig) })
	for range rounds {
		s.cycle(row+"-belay", s, requests...)
		s.aside(func() { s.cycle(row+"-floor", f, requests...) })
	}
	sandbox.Eventually(s.b, s.Leftovers)
	s.finish()
}

// BenchmarkRequest is one workload with one volume.
func BenchmarkRequest(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	besideFloor(s, "request", size(100, 10), s.bound("one", 1, 1))
}

// BenchmarkAttach is the same, on a driver with an attach step.
func BenchmarkAttach(b *testing.B) {
	s := newBelay(newRig(b, testdriver.Config{}))
	besideFloor(s, "attach", size(100, 10), s.bound("one", 1, 1))
}

// BenchmarkBurst is 1,000 workloads with two volumes each, and a request for each workload.
func BenchmarkBurst(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	besideFloor(s, "burst", size(3, 2), slices.Collect(slices.Chunk(s.bound("many", size(1000, 50), 2), 1))...)
}

// BenchmarkBatch is the same in one request, which leaves the floor two commits in all.
func BenchmarkBatch(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	besideFloor(s, "batch", size(3, 2), s.bound("many", size(1000, 50), 2))
}

// besideCrowd times one workload without a crowd and with it, in alternate blocks.
func besideCrowd(s *belay, row string, blocks int, gather, disperse func()) {
	one := s.bound("one", 1, 1)
	block := func(series string) {
		s.settle()
		for range size(60, 6) / blocks {
			s.cycle(row+series, s, one)
		}
	}
	for range blocks {
		block("-without")
		gather()
		block("-with")
		disperse()
	}
	s.finish()
}

// BenchmarkForeignMounts is one workload beside 10,000 mounts that are not belay's.
func BenchmarkForeignMounts(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	var crowd string
	besideCrowd(s, "foreign", 3, func() {
		crowd = s.tmpfs("crowd")
		for i := range size(10000, 500) {
			dir := fmt.Sprint(crowd, "/", i)
			s.Must(os.Mkdir(dir, 0o755))
			s.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
		}
	}, func() { s.Must(unix.Unmount(crowd, unix.MNT_DETACH)) })
}

// BenchmarkOwnMounts is one workload beside 5,000 of belay's own, each of which
// has a staging mount and a target.
func BenchmarkOwnMounts(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	besideCrowd(s, "own", 1, func() { s.fill(s.bound("crowd", size(5000, 100), 1)) }, func() {})
}

// BenchmarkHung is one workload beside 100 FUSE volumes, as they answer and as they hang.
func BenchmarkHung(b *testing.B) {
	s := newBelay(newRig(b, noAttach))
	crowd := s.bound("crowd", size(100, 5), 1)
	var servers []*fusetest.FS
	for _, w := range crowd {
		servers = append(servers, fusetest.Mount(b, s.driver.VolumeDir(w.volumes[0])))
	}
	s.fill(crowd)
	// Asking for a path has the volume probed, so that belay is stuck on each one that hangs.
	turn := func(order func(*fusetest.FS), wantReady bool) {
		for _, server := range servers {
			order(server)
		}
		sandbox.Eventually(b, func() error {
			return atOnce(crowd, func(w workload) error {
				_, err := s.api.Path(b.Context(), w.ref(), w.volumes[0])
				if wantReady {
					return err
				}
				if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotReady {
					return nil
				}
				return errors.Join(fmt.Errorf("%s is not seen to hang", w.name), err)
			})
		})
	}
	besideCrowd(s, "hung", 3, func() { turn((*fusetest.FS).Stop, false) }, func() { turn((*fusetest.FS).Resume, true) })
}

// BenchmarkIdle is 1,000 attached volumes and no request, for two audits.
func BenchmarkIdle(b *testing.B) {
	s := newBelay(newRig(b, testdriver.Config{}))
	s.fill(s.bound("idle", size(1000, 50), 1))
	s.settle()
	const looks = 24
	began, before := time.Now(), s.cpu()
	for range looks {
		time.Sleep(size(2*time.Minute, 2*time.Second) / looks)
		serveRSS, servePSS := proc.Memory(b, s.server.PID())
		helperRSS, helperPSS := proc.Memory(b, proc.Children(s.server.PID())...)
		s.add("idle-serve-rss-MiB", serveRSS)
		s.add("idle-helper-rss-MiB", helperRSS)
		s.add("idle-pss-MiB", servePSS+helperPSS)
	}
	s.add("idle-cpu-%", 100*(s.cpu()-before).Seconds()/time.Since(began).Seconds())
	s.finish()
}
