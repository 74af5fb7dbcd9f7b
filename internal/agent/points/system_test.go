//go:build system

package points

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/linux/fsuuid"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
)

const testUUID = "01234567-89ab-4def-8123-456789abcdef"

var formats = map[string][]string{"ext4": {"-q", "-U", testUUID}, "xfs": {"-q", "-m", "uuid=" + testUUID}}

// device returns a loop device, formatted unless fsType is empty.
func (f *fixture) device(fsType string) string {
	f.Helper()
	image, err := os.Create(sandbox.Dir(f) + "/image")
	must(f, err)
	defer image.Close()
	must(f, image.Truncate(300<<20))
	if fsType != "" {
		sandbox.NeedPrograms(f, "mkfs."+fsType)
		must(f, exec.Command("mkfs."+fsType, append(formats[fsType], image.Name())...).Run())
	}
	device, err := loop.AttachNew(image)
	must(f, err)
	defer device.Close()
	must(f, device.Keep())
	return device.Name()
}

func (f *fixture) mountDisk(fsType, path string) string {
	f.Helper()
	device := f.device(fsType)
	must(f, unix.Mount(device, f.mkdir(path), fsType, 0, ""))
	f.Cleanup(func() { _ = unix.Unmount(path, 0) })
	return device
}

// holdOpen has another process keep a file open.
func (f *fixture) holdOpen(path string) (stop func()) {
	f.Helper()
	file, err := os.Open(path)
	must(f, err)
	defer file.Close()
	return f.start(func(cmd *exec.Cmd) { cmd.ExtraFiles = []*os.File{file} })
}

func TestDiskIsKnownByUUIDAndFoundDeadAfterShutdown(t *testing.T) {
	sandbox.NeedRoot(t)
	for fsType := range formats {
		t.Run(fsType, func(t *testing.T) {
			f := setUp(t)
			f.mountDisk(fsType, f.target)
			if seen := f.finish(node.FinishRequest{}, node.Healthy); seen.UUID != testUUID {
				t.Errorf("the UUID is %q", seen.UUID)
			}
			f.finish(node.FinishRequest{Expectation: node.Expectation{UUID: "another"}}, node.Wrong)

			dir, err := os.Open(f.target)
			must(t, err)
			if id, err := fsuuid.ByType(int(dir.Fd()), fsType); id != testUUID {
				t.Errorf("an older kernel's request gives %q, %v", id, err)
			}
			const shutDown, noFlush = unix.BLKGETDISKSEQ&0xe0000000 | 4<<16 | 'X'<<8 | 125, 2 // FS_IOC_SHUTDOWN
			must(t, unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, noFlush))
			dir.Close()
			f.probe(node.Expectation{Point: target}, node.Dead)
			_, err = f.ClearObstacles(t.Context(), target)
			must(t, err)
			f.wantMounts(f.target, 0)
		})
	}
}

func TestFreeFindsUsersThatNoTableShows(t *testing.T) {
	sandbox.NeedRoot(t)
	f := setUp(t)
	device := f.mountDisk("ext4", f.staging)
	filesystems := f.loosen(staging)
	stop := f.holdOpen(f.write(f.staging + "/file"))
	must(t, unix.Unmount(f.staging, unix.MNT_DETACH))
	f.wantBusy(f.isFree(filesystems, false), device, "cat (pid")
	stop()

	stop = f.holdOpen(device)
	f.wantBusy(f.isFree(filesystems, false), device, "cat (pid")
	if earlier := filesystems[0]; earlier.DiskSeq > 1 {
		earlier.DiskSeq--
		must(t, f.isFree([]node.Filesystem{earlier}, false))
	}
	stop()
	sandbox.Eventually(t, func() error { return f.isFree(filesystems, false) })

	must(t, unix.Mount(device, f.mkdir(f.prepare(other)), "ext4", 0, ""))
	must(t, f.isFree(filesystems, false))
	tree, err := unix.OpenTree(unix.AT_FDCWD, other.Mount(f.root), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	must(t, err)
	f.unmount(other.Mount(f.root))
	// A descriptor in flight is in no process, so only the exclusive open finds it.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	must(t, unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(tree), nil, 0))
	unix.Close(tree)
	f.wantBusy(f.isFree(filesystems, false), "that belay cannot see")
}

func TestBlockVolumeIsVerifiedFreedAndCleared(t *testing.T) {
	sandbox.NeedRoot(t)
	for _, way := range []string{"bound", "made", "linked"} {
		t.Run(way, func(t *testing.T) {
			f := setUp(t)
			device := f.device("")
			raw, _ := rawVolumeAt(device)
			request := node.FinishRequest{Expectation: node.Expectation{Block: true}}
			switch way {
			case "bound":
				f.bind(device, f.target)
			case "made":
				must(t, unix.Mknod(f.target, unix.S_IFBLK|0o600, int(raw.Device)))
				request.Group = new(int64(1234))
			case "linked":
				must(t, os.Symlink(device, f.target))
			}
			seen := f.finish(request, node.Healthy)
			filesystems := f.loosen(target)
			if seen.Filesystem != raw || len(filesystems) != 1 || filesystems[0] != raw {
				t.Fatalf("want %+v, got %+v and %+v", raw, seen, filesystems)
			}
			if way == "made" {
				f.wantMode(f.target, 0o660)
			}
			if way == "bound" {
				if found, _ := Survey(f.root); found[1].Filesystem != raw {
					t.Error(found)
				}
				f.wantBusy(f.isFree(filesystems, false), f.target)
				f.unmount(f.target)
			}
			stop := f.holdOpen(device)
			f.wantBusy(f.isFree(filesystems, false), "cat (pid")
			stop()
			sandbox.Eventually(t, func() error { return f.isFree(filesystems, false) })
			if dir := f.clearPoint(target); dir != "" {
				t.Error("quarantined to", dir)
			}
		})
	}
}

func TestGroupAndLabelReachEveryFile(t *testing.T) {
	sandbox.NeedRoot(t)
	const label = "system_u:object_r:container_file_t:s0:c1,c2"
	f := setUp(t)
	file := f.write(f.tmpfs(f.target) + "/dir/file")
	outside := f.write(sandbox.Dir(t) + "/file")
	must(t, os.Symlink(outside, f.target+"/link"))
	f.finish(node.FinishRequest{Group: new(int64(1234)), Label: label, Relabel: true}, node.Healthy)
	for path, want := range map[string]bool{f.target: true, file: true, f.target + "/link": true, outside: false} {
		var stat unix.Stat_t
		must(t, unix.Lstat(path, &stat))
		value := make([]byte, 256)
		_, _ = unix.Lgetxattr(path, labelAttr, value)
		if got := unix.ByteSliceToString(value); (stat.Gid == 1234) != want || (got == label) != want {
			t.Errorf("%s has group %d and label %q", path, stat.Gid, got)
		}
	}
}

func TestHungMountIsAskedOnceAndDelaysNothing(t *testing.T) {
	sandbox.NeedRoot(t)
	f := setUp(t)
	server := fusetest.Mount(t, f.mkdir(f.target))
	f.finish(withSubPaths(fusetest.Subdir), node.Healthy)
	server.Swallow()
	before := server.Requests()
	f.probeTimeout = 50 * time.Millisecond
	f.probe(node.Expectation{Point: target}, node.Hung)
	f.probeTimeout = time.Hour
	f.probe(node.Expectation{Point: target}, node.Hung)
	f.finish(node.FinishRequest{}, node.Hung)

	f.prepare(target)
	_, err := Survey(f.root)
	must(t, err)
	f.wantBusy(f.isFree(f.loosen(target), false), f.target)
	_, err = f.ClearObstacles(t.Context(), target)
	must(t, err)
	_, err = f.Clear(t.Context(), target)
	f.wantBusy(err)
	f.wantMounts(target.Dir(f.root), 1)
	if asked := server.Requests() - before; asked > 1 {
		t.Errorf("the mount was asked %d times", asked)
	}
	// The question that is still outstanding does not keep the mount busy.
	must(t, f.UnmountAll(t.Context(), target))
	f.wantMounts(target.Dir(f.root), 0)
}

func TestDeadMountIsTornDown(t *testing.T) {
	sandbox.NeedRoot(t)
	for name, kill := range map[string]func(*fusetest.FS){
		"killed": (*fusetest.FS).Kill,
		"stale":  func(s *fusetest.FS) { s.Fail(unix.ESTALE) },
		"EIO":    func(s *fusetest.FS) { s.Fail(unix.EIO) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			server := fusetest.Mount(t, f.mkdir(f.target))
			f.finish(withSubPaths(fusetest.Subdir), node.Healthy)
			stop := f.start(func(cmd *exec.Cmd) { cmd.Dir = f.target })
			kill(server)
			f.probe(node.Expectation{Point: target}, node.Dead)
			f.loosen(target)
			_, err := f.ClearObstacles(t.Context(), target)
			f.wantBusy(err, "cat (pid")
			stop()
			_, err = f.ClearObstacles(t.Context(), target)
			must(t, err)
			f.clearPoint(target)
		})
	}
}

func TestScreenGivesUpAtAHungMount(t *testing.T) {
	f := setUp(t)
	f.tmpfs(f.target)
	fusetest.Mount(t, f.staging).Stop()
	if got, err := f.ProbeAll(t.Context(), []node.Expectation{{Point: staging}, {Point: target}}); err != nil || got[0] || got[1] {
		t.Errorf("the probeAll gives %v, %v", got, err)
	}
}
