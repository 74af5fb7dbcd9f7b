package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

type verdict struct {
	health node.Health
	detail string
}

// checkHealth probes all filesystems at once, and the mounts of each in turn.
func checkHealth(_ context.Context, e *exam) {
	byDevice := map[uint64][]*mounts.Mount{}
	for m := range e.own.all() {
		if !inMemory(m) && !slices.Contains(kernelTypes, m.Type) && (e.covers(m) || e.touches(m.Path)) && e.own.visible(m) {
			byDevice[m.Device] = append(byDevice[m.Device], m)
		}
	}
	var running sync.WaitGroup
	var mu sync.Mutex
	unhealthy := map[*mounts.Mount]verdict{}
	for _, group := range byDevice {
		running.Go(func() {
			var v verdict
			for i, m := range group {
				// One mount of a network filesystem can be stale while the others work.
				if i == 0 || v.health != node.Hung && (!onDisk(m) || v.detail == unreached) {
					v = probe(m)
				}
				if v.health != node.Healthy {
					mu.Lock()
					unhealthy[m] = v
					mu.Unlock()
				}
			}
		})
	}
	running.Wait()
	for m, v := range unhealthy {
		// A mount beneath a hung one is not reported, since the fault may be that one's.
		if !slices.ContainsFunc(slices.Collect(e.own.ancestors(m)), func(above *mounts.Mount) bool { return unhealthy[above].health == node.Hung }) {
			e.report(v.finding(m))
		}
	}
}

const unreached = "could not be reached"

func probe(m *mounts.Mount) verdict {
	v, err := bounded(fmt.Sprint("probe ", m.Device), answerTimeout, func() (v verdict, err error) {
		fd, err := openMount(m)
		if err != nil {
			return verdict{node.Healthy, unreached}, nil
		}
		// A question to a detached copy leaves the mount free to be unmounted meanwhile.
		if clone, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH); err == nil {
			unix.Close(fd)
			fd = clone
		}
		defer unix.Close(fd)
		v.health, v.detail = points.CheckHealth(fd, *m)
		return v, nil
	})
	if err != nil {
		return verdict{node.Hung, "did not answer within " + answerTimeout.String()}
	}
	return v
}

func (v verdict) finding(m *mounts.Mount) finding.Finding {
	f := finding.Finding{
		Code: "mount-dead", Severity: finding.Error, Path: m.Path,
		Message: fmt.Sprintf("the mount of %s %s", describe(m), v.detail),
		Fix:     "stop what uses it, run `umount " + hostconf.Quote(m.Path) + "`, mount it again, and restart its users",
	}
	if v.health == node.Hung {
		f.Code = "mount-hung"
		f.Fix = "bring its server, daemon or device back; failing that, `umount -f " + hostconf.Quote(m.Path) + "` fails the calls that wait, and loses unwritten data"
	}
	return f
}

// openMount pins the root of a mount, and asks its filesystem nothing.
func openMount(m *mounts.Mount) (int, error) {
	fd, err := unix.Open(m.Path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	// An empty mask is answered without a request, even by FUSE.
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat) == nil && stat.Mask&unix.STATX_MNT_ID != 0 && stat.Mnt_id != uint64(m.ID) {
		unix.Close(fd)
		return -1, errors.New("another mount covers it")
	}
	return fd, nil
}
