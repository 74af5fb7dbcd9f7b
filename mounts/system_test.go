//go:build system

package mounts_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestNothingAsksABrokenFilesystem(t *testing.T) {
	sandbox.NeedRoot(t)
	for name, breakIt := range map[string]func(*fusetest.FS){
		"stopped": (*fusetest.FS).Stop, "swallowing": (*fusetest.FS).Swallow, "dead": (*fusetest.FS).Kill,
		"stale": func(f *fusetest.FS) { f.Fail(unix.ESTALE) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := mkdir(t, scratch(t), "fuse")
			f := fusetest.Mount(t, dir)
			file := openFile(t, filepath.Join(dir, fusetest.File))
			pid := spawn(t, "chroot", filepath.Join(dir, fusetest.Subdir), file).Process.Pid
			t.Cleanup(f.Kill)
			breakIt(f)

			onEachKernel(t, func(t *testing.T, k kernel) {
				k.adopt(t)
				if m, isRoot, err := mounts.At(dir); m.Type != fusetest.Type || !isRoot {
					t.Errorf("At: %+v, %v, %v", m, isRoot, err)
				}
				if m, isRoot, err := mounts.Of(int(file.Fd())); m.Type != fusetest.Type || isRoot {
					t.Errorf("Of: %+v, %v, %v", m, isRoot, err)
				}
			})
			whole := at(t, dir).Origin()
			if copies := scan(t).MountsOf(whole); len(copies) != 2 {
				t.Errorf("copies: %+v", copies)
			}
			wantUse(t, usage(t).Of(whole), pid, mounts.RootDirectory)
			check(t, unix.Unmount(dir, unix.MNT_DETACH))
			wantUse(t, usage(t).Of(whole), pid, mounts.OpenFile)
		})
	}
}

func TestAtReadsNoTableWhereTheKernelHasStatmount(t *testing.T) {
	sandbox.NeedRoot(t)
	needMountEvents(t)
	dir := mkdir(t, scratch(t), "fuse")
	fusetest.Mount(t, dir).Kill()
	for _, path := range []string{dir, "/", "/proc", "/sys"} {
		var m mounts.Mount
		err := newThread(t).do(func() (err error) {
			if err = refuse(unix.EIO, unix.SYS_READ); err == nil {
				m, _, err = mounts.At(path)
			}
			return err
		})
		if m.Path != path {
			t.Errorf("%s: %+v, %v", path, m, err)
		}
	}
}

func TestWatchReadsNoTableWhereTheKernelHasMountEvents(t *testing.T) {
	sandbox.NeedRoot(t)
	needMountEvents(t)
	dir := scratch(t)
	m := follow(t, kernels["native"], func(mounts.Change) {
		if err := refuse(unix.EIO, unix.SYS_OPENAT, unix.SYS_LISTMOUNT); err != nil {
			t.Error(err)
		}
	})
	for _, name := range []string{"a", "b", "c"} {
		tmpfs(t, name, dir, name)
		m.catchUp(t)
	}
}

func needMountEvents(t *testing.T) {
	fd, err := unix.FanotifyInit(unix.FAN_REPORT_MNT|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if err != nil {
		sandbox.Skip(t, "needs Linux 6.15")
	}
	unix.Close(fd)
}

func TestUsageFindsABlockDeviceThroughAnyNode(t *testing.T) {
	sandbox.NeedRoot(t)
	dir := scratch(t)
	// No driver has this number, and O_PATH asks for none.
	device := unix.Mkdev(4000, 7)
	hold := func(name string, kind uint32) int {
		node := filepath.Join(dir, name)
		check(t, unix.Mknod(node, kind|0o600, int(device)))
		file, err := os.OpenFile(node, unix.O_PATH, 0)
		check(t, errors.Join(err, os.Remove(node)))
		defer file.Close()
		return spawn(t, "wait", "/", file).Process.Pid
	}
	hold("character", unix.S_IFCHR)
	pid := hold("block", unix.S_IFBLK)
	if uses := usage(t).OfBlockDevice(device); len(uses) != 1 || uses[0].Process.PID != pid {
		t.Errorf("held by %v, want only process %d", uses, pid)
	}
}

func TestADeniedScanIsIncompleteButStillFindsMounts(t *testing.T) {
	sandbox.NeedRoot(t)
	cmd, held := heldBy(t, "wait")
	const nobody = 65534
	check(t, syscall.Setresuid(nobody, nobody, 0))
	s, err := mounts.ScanNamespaces(t.Context())
	u, usageErr := mounts.ScanUsage(t.Context())
	check(t, errors.Join(syscall.Setresuid(0, 0, 0), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0), err, usageErr))

	if !errors.Is(s.Incomplete, fs.ErrPermission) || !errors.Is(u.Incomplete, fs.ErrPermission) {
		t.Errorf("incomplete: %v, and %v", s.Incomplete, u.Incomplete)
	}
	wantOnlyCopy(t, s, held, cmd.Process.Pid)
	if !slices.ContainsFunc(s.Namespaces[0].Processes, func(p mounts.Process) bool { return p.PID == 1 }) {
		t.Errorf("process 1 is not among %v", s.Namespaces[0].Processes)
	}
}
