package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/treewalk"
	"github.com/belay-storage/belay/mounts"
)

const unmounterName = "belay-unmount"

var unmountBound = 30 * time.Second

// An unmount can wait on a filesystem in a way that survives SIGKILL and keeps its
// process from exiting, so it runs in a copy of the program, which starts here.
func init() {
	if len(os.Args) != 4 || os.Args[0] != unmounterName {
		return
	}
	flags, _ := strconv.Atoi(os.Args[3])
	if err := unmountHere(os.Args[1], os.Args[2], flags); err != nil {
		errno := unix.EIO
		errors.As(err, &errno)
		os.Exit(int(errno))
	}
	os.Exit(0)
}

// unmountOther takes off a mount that is no CSI driver's, and that nothing uses.
func unmountOther(ctx context.Context, s *site, m mounts.Mount, v *sight) error {
	// A mount inside a bind of a host's directory may be the host's own, and an
	// unmount would spread back to that.
	var shield string
	for _, top := range s.mounts {
		isPeer := func(other mounts.Mount) bool { return other.Shared == top.Shared || other.Master == top.Shared }
		if top.ID == m.Parent && top.Shared != 0 && !v.isAlone(isPeer) {
			if top.Path == m.Path {
				return errors.New("it is stacked on a bind, and an unmount would spread to the source of that; unmount it yourself")
			}
			shield = top.Path
		}
	}
	flags := 0
	switch kind, _, _ := strings.Cut(m.Type, "."); {
	case !slices.Contains([]string{"fuse", "nfs", "nfs4", "cifs", "smb3", "ceph", "9p"}, kind):
	case v.isAlone(func(other mounts.Mount) bool { return other.Device == m.Device }):
		flags = unix.MNT_FORCE
	default:
		// Force would fail the requests of the filesystem's other mounts, which also
		// keep it in sight.
		flags = unix.MNT_DETACH
	}
	cmd := &exec.Cmd{Path: "/proc/self/exe", Dir: "/", Args: []string{unmounterName, m.Path, shield, strconv.Itoa(flags)}}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	ctx, cancel := context.WithTimeout(ctx, unmountBound)
	defer cancel()
	select {
	case err := <-ended:
		if code := cmd.ProcessState.ExitCode(); code > 0 {
			return unix.Errno(code)
		}
		return err
	case <-ctx.Done():
		_ = cmd.Process.Kill() // it may have just ended
		return fmt.Errorf("a filesystem does not answer: %w", ctx.Err())
	}
}

// unmountHere uses ifStuck for a mount that stays busy. With no file open on it,
// that is a call which waits for its server, as kubelet's own do.
func unmountHere(path, shield string, ifStuck int) error {
	if shield != "" {
		top, err := openExactly(shield)
		if err == nil {
			err = unix.Mount("", top, "", unix.MS_SLAVE|unix.MS_REC, "")
		}
		if err != nil {
			return err
		}
	}
	parent, err := openExactly(filepath.Dir(path))
	if err != nil {
		return err
	}
	tries := []int{0, 0, 0, 0, 0, ifStuck, ifStuck}
	if ifStuck == unix.MNT_FORCE {
		// A killed process keeps its descriptors while any thread is stuck on another mount.
		tries = append(tries, unix.MNT_DETACH)
	}
	for _, flags := range tries {
		if err = unix.Unmount(parent+"/"+filepath.Base(path), flags|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EBUSY) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

// openExactly follows no symlink: a pod can plant one that leads to the host's mounts.
func openExactly(dir string) (string, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return treewalk.ProcPath(fd), err
}

// releasePin detaches the loop devices with which kubelet keeps a raw volume open.
func releasePin(pin string) error {
	for device, file := range loopFiles() {
		if file != pin {
			continue
		}
		loop, err := os.Open(device)
		if err != nil {
			return err
		}
		// An open device cannot be given to another file.
		if loopFiles()[device] == pin {
			err = unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0)
		}
		if err := errors.Join(err, loop.Close()); err != nil {
			return err
		}
	}
	return nil
}
