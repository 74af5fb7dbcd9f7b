package kubelet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/internal/linux/worker"
	"github.com/belay-storage/belay/mounts"
)

var (
	unmountTimeout = 30 * time.Second
	answerTimeout  = 3 * time.Second
	// servedTypes are the filesystems that wait on a server.
	servedTypes = []string{"fuse", "nfs", "nfs4", "cifs", "smb3", "ceph", "9p"}
)

// An unmount can wait on a filesystem in a way that survives SIGKILL and keeps its
// process from exiting, so it runs in a worker.
var unmounter = worker.Register(worker.Kind{Name: "belay-unmount", Run: runUnmounter})

// strength is what an unmount does about a mount that is busy.
type strength string

const (
	gentle strength = "gentle"
	forced strength = "forced"
	lazy   strength = "lazy"
)

// runUnmounter gives the number of the unmount's error as its exit status.
func runUnmounter(_ *net.UnixConn, args []string) int {
	err := unmountHere(args[0], args[1], strength(args[2]))
	if err == nil {
		return 0
	}
	errno := unix.EIO
	errors.As(err, &errno)
	return int(errno)
}

// unmountOther takes off a mount that is no CSI driver's, and that nothing uses.
func unmountOther(ctx context.Context, s *site, sites []*site, m mounts.Mount, v *userScan) error {
	// A mount inside a bind of a host's directory may be the host's own, and an
	// unmount would spread back to that.
	var slaveFirst string
	for _, top := range s.mounts {
		isPeer := func(other mounts.Mount) bool { return other.Shared == top.Shared || other.Master == top.Shared }
		if top.ID == m.Parent && top.Shared != 0 && !v.isAlone(isPeer) {
			if top.Path == m.Path {
				return errors.New("it is stacked on a bind, and an unmount would spread to the source of that; unmount it yourself")
			}
			slaveFirst = top.Path
		}
	}
	err := unmountInWorker(ctx, m.Path, slaveFirst, gentle)
	kind, _, _ := strings.Cut(m.Type, ".")
	if !errors.Is(err, unix.EBUSY) || !slices.Contains(servedTypes, kind) {
		return err
	}
	// No process has a file open on it. So either a call is waiting for its server,
	// as kubelet's own calls do, or it has a user that no scan shows.
	if answers(m.Path) {
		return fmt.Errorf("%w, and its filesystem answers, so something unseen uses it", err)
	}
	// Force would fail the requests of the filesystem's other mounts.
	if v.isAlone(func(other mounts.Mount) bool { return other.Device == m.Device }) {
		err = unmountInWorker(ctx, m.Path, "", forced)
	}
	switch {
	case !errors.Is(err, unix.EBUSY):
		return err
	case !s.mayDetach(m, sites):
		return fmt.Errorf("%w, and a lazy unmount could hide a writer from the steps that follow; bring its server back, or reboot", err)
	default:
		// A killed process keeps its descriptors while any thread is stuck on another mount.
		return unmountInWorker(ctx, m.Path, "", lazy)
	}
}

// answers reports whether a filesystem responds. A thread stays blocked until it does.
func answers(path string) bool {
	result := make(chan error, 1)
	go func() { result <- treewalk.Retry(func() error { return unix.Statfs(path, new(unix.Statfs_t)) }) }()
	select {
	case err := <-result:
		return !errors.Is(err, unix.ENOTCONN) && !errors.Is(err, unix.ESTALE)
	case <-time.After(answerTimeout):
		return false
	}
}

// mayDetach reports whether no later step could reach a writer that a lazy unmount
// hid: the mount is of no CSI volume, and lies in nothing that is deleted with its files.
func (s *site) mayDetach(m mounts.Mount, sites []*site) bool {
	ofVolume := func(other *site) bool {
		return slices.ContainsFunc(other.points, func(p *point) bool {
			// A subPath can outlast every other mount of its volume.
			return fspath.Contains(other.path+"/volume-subpaths/"+p.pv, m.Path) ||
				slices.ContainsFunc(other.mounts, func(own mounts.Mount) bool { return own.Device == m.Device && fspath.Contains(p.path, own.Path) })
		})
	}
	return slices.Contains(s.bare, m.Path) && !slices.ContainsFunc(sites, ofVolume)
}

// unmountInWorker unmounts in a process of its own.
func unmountInWorker(ctx context.Context, path, slaveFirst string, how strength) error {
	process, err := unmounter.Start(path, slaveFirst, string(how))
	if err != nil {
		return err
	}
	defer process.Close()
	ctx, cancel := context.WithTimeout(ctx, unmountTimeout)
	defer cancel()
	select {
	case <-process.Done():
	case <-ctx.Done():
		return fmt.Errorf("a filesystem does not answer: %w", ctx.Err())
	}
	switch state, err := process.Wait(); {
	case err != nil || state.Success():
		return err
	case state.Exited():
		return unix.Errno(state.ExitCode())
	default:
		return errors.New(state.String())
	}
}

func unmountHere(path, slaveFirst string, how strength) error {
	if slaveFirst != "" {
		if err := mount.OwnProc.MakeSlave(slaveFirst, 0); err != nil {
			return err
		}
	}
	return mount.UnmountTop(path, mount.How{Retry: 400 * time.Millisecond, Force: how == forced, Lazy: how == lazy})
}

// releasePin detaches the loop devices with which kubelet keeps a raw volume open.
func releasePin(pin string) error {
	for device, file := range loop.Files() {
		if file != pin {
			continue
		}
		opened, err := os.Open(device)
		if err != nil {
			return err
		}
		// An open device cannot be given to another file.
		if loop.Files()[device] == pin {
			err = unix.IoctlSetInt(int(opened.Fd()), unix.LOOP_CLR_FD, 0)
		}
		if err := errors.Join(err, opened.Close()); err != nil {
			return err
		}
	}
	return nil
}
