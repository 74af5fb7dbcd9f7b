//go:build system

package peers

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

// rest comes before each request, so that none meets the end of the last.
const rest = 10 * time.Millisecond

// workload names its volumes. One name is a volume's handle, object and claim.
type workload struct {
	name    string
	volumes []string
}

// request is the workloads that are asked for together.
type request []workload

// peer sets workloads up and takes them down. The requests are made at once.
type peer interface {
	up(...request) error
	down(...request) error
}

// rig is the driver, and the clock that every peer is held to.
type rig struct {
	*harness.Host
	samples
	b      *testing.B
	driver *testdriver.Driver
	ended  map[step]time.Time
}

type step struct {
	method testdriver.Method
	volume string
}

func newRig(b *testing.B, config testdriver.Config) *rig {
	sandbox.NeedRoot(b)
	r := &rig{Host: harness.New(b), samples: samples{}, b: b, ended: map[step]time.Time{}}
	var filesystem unix.Statfs_t
	r.Must(unix.Statfs(r.Dir, &filesystem))
	if filesystem.Type == unix.TMPFS_MAGIC {
		sandbox.Skip(b, "TMPDIR is in memory, where a sync costs nothing; set it to a directory on a disk")
	}
	// Detaching this takes along whatever a benchmark leaves mounted.
	r.Must(unix.Mount(r.Dir, r.Dir, "", unix.MS_BIND, ""))
	b.Cleanup(func() { r.Must(unix.Unmount(r.Dir, unix.MNT_DETACH)) })
	// The driver's own files must not add to the syncs of the disk.
	config.Backend = r.tmpfs("backend")
	r.driver = r.Driver(config)
	r.timeSyncs()
	return r
}

func (r *rig) tmpfs(name string) string {
	dir := filepath.Join(r.Dir, name)
	r.Must(os.MkdirAll(dir, 0o755))
	r.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	return dir
}

// finish reports the samples.
func (r *rig) finish() {
	r.timeSyncs()
	r.report(r.b)
}

// timeSyncs overwrites one page beside the root, and syncs it.
func (r *rig) timeSyncs() {
	file, err := os.Create(filepath.Join(r.Dir, "page"))
	r.Must(err)
	defer file.Close()
	page := make([]byte, os.Getpagesize())
	for i := range 11 {
		began := time.Now()
		_, err := file.WriteAt(page, 0)
		r.Must(err)
		r.Must(unix.Fdatasync(int(file.Fd())))
		if i > 0 { // the first allocates
			r.addTime("sync", time.Since(began))
		}
	}
}

// provision makes volumes at the driver, for so many workloads.
func (r *rig) provision(prefix string, workloads, volumesEach int) request {
	all := make(request, workloads)
	for i := range all {
		all[i].name = fmt.Sprint(prefix, "-", i)
		for j := range volumesEach {
			all[i].volumes = append(all[i].volumes, fmt.Sprint(all[i].name, "-", j))
			r.driver.AddVolume(all[i].volumes[j])
		}
	}
	return all
}

// cycle takes workloads up and down. It adds to the series of that name, if there is one.
func (r *rig) cycle(series string, p peer, requests ...request) {
	up := r.time(p.up, testdriver.Publish, requests)
	down := r.time(p.down, testdriver.Unstage, requests)
	if !r.driver.Config.NoAttach {
		r.await(testdriver.Detach, requests)
	}
	if series != "" {
		r.addTime(series+"-up", up)
		r.addTime(series+"-down", down)
	}
}

// time is from the requests until the driver has ended a call on each of their volumes.
func (r *rig) time(ask func(...request) error, until testdriver.Method, requests []request) time.Duration {
	r.driver.Ended()
	clear(r.ended)
	time.Sleep(rest)
	began := time.Now()
	r.Must(ask(requests...))
	return r.await(until, requests).Sub(began)
}

func (r *rig) await(method testdriver.Method, requests []request) (last time.Time) {
	sandbox.Eventually(r.b, func() error {
		for _, call := range r.driver.Ended() {
			if s := (step{call.Method, call.Volume}); call.OK() && r.ended[s].IsZero() {
				r.ended[s] = call.End
			}
		}
		for _, w := range slices.Concat(requests...) {
			for _, volume := range w.volumes {
				end, ok := r.ended[step{method, volume}]
				if !ok {
					return fmt.Errorf("the driver has had no %s of %s", method, volume)
				}
				if end.After(last) {
					last = end
				}
			}
		}
		return nil
	})
	return last
}
