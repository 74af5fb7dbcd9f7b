//go:build system

package gc

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/rmtree"
	"github.com/belay-storage/belay/test/fusetest"
	"github.com/belay-storage/belay/test/sandbox"
	tt "github.com/belay-storage/belay/test/treetest"
)

func shorten(t *testing.T, limit *time.Duration, to time.Duration) {
	old := *limit
	*limit = to
	t.Cleanup(func() { *limit = old })
}

func command(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

func TestUnmountsHungAndDeadMounts(t *testing.T) {
	sandbox.NeedRoot(t)
	dir := enterExpired(t, "dir/job/hung/", "dir/job/dead/", "dir/job/stale/")
	fusetest.Mount(t, dir+"/dir/job/hung").Stop()
	fusetest.Mount(t, dir+"/dir/job/dead").Kill()
	fusetest.Mount(t, dir+"/dir/job/stale").Fail(unix.ESTALE)
	collect(t, &Collector{}, outcomes{"job": Blocked},
		reasons{"dir/job/hung": rmtree.Mounted, "dir/job/dead": rmtree.Mounted, "dir/job/stale": rmtree.Mounted})
	collect(t, &Collector{Unmount: true}, outcomes{"job": Removed}, nil)
	tt.Only(t, "dir")
}

// hangParentOfMount leaves a mount whose name cannot be looked up.
func hangParentOfMount(t *testing.T, dir string) *fusetest.FS {
	hung := fusetest.Mount(t, dir)
	tt.Tmpfs(t, dir+"/"+fusetest.Subdir)
	hung.Stop()
	return hung
}

func TestStuckSandboxesDelayNoOther(t *testing.T) {
	sandbox.NeedRoot(t)
	for name, minFree := range map[string]Space{"by age": {}, "for room": {Bytes: 1 << 60}} {
		t.Run(name, func(t *testing.T) {
			stuck := sandboxesAtOnce
			if minFree.Bytes > 0 {
				stuck = 1
			}
			dir := tt.Enter(t, "dir/young/file")
			age(t, "dir", 2*day)
			want := outcomes{"young": Removed}
			var hung []*fusetest.FS
			for i := range stuck {
				name := fmt.Sprint("stuck", i)
				tt.Make(t, "dir/"+name+"/fuse/")
				age(t, "dir/"+name, 7*day)
				hung, want[name] = append(hung, hangParentOfMount(t, dir+"/dir/"+name+"/fuse")), Removed
			}
			// They come back only once the other is gone.
			collect(t, &Collector{Unmount: true, MinFree: minFree, Done: func(s Sandbox) {
				if s.Path == "dir/young" {
					for _, fs := range hung {
						fs.Resume()
					}
				}
			}}, want, nil)
			tt.Only(t, "dir")
		})
	}
}

func TestStuckSandboxIsGivenUpAndTakenUpAgain(t *testing.T) {
	sandbox.NeedRoot(t)
	shorten(t, &unmountTimeout, time.Second)
	dir := enterExpired(t, "dir/job/fuse/", "dir/job/log")
	hung := hangParentOfMount(t, dir+"/dir/job/fuse")
	hung.Swallow()
	c := &Collector{Unmount: true}
	collect(t, c, outcomes{"job": Blocked}, reasons{"dir/job/fuse/" + fusetest.Subdir: Stuck})
	asked := hung.Requests()
	collect(t, c, outcomes{"job": Blocked}, reasons{"dir/job/fuse/" + fusetest.Subdir: Stuck})
	if more := hung.Requests() - asked; more > 0 {
		t.Errorf("the second run sent %d more requests", more)
	}
	tt.Intact(t, "dir/job/log")

	hung.Kill()
	sandbox.Eventually(t, func() error {
		if report, err := c.Run(t.Context()); err != nil || unix.Access("dir/job", unix.F_OK) == nil {
			return fmt.Errorf("%+v, %w", report, err)
		}
		return nil
	})
}

func TestSandboxWithTheImageOfALoopDeviceIsLeftWhole(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mke2fs", "mount")
	tt.Enter(t, "dir/job/", "disk/")
	command(t, "mke2fs", "-q", "dir/job/image", "4M")
	command(t, "mount", "-o", "loop", "dir/job/image", "disk")
	tt.Must(t, unix.Mount("", "disk", "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	age(t, "dir", 7*day)
	collect(t, &Collector{Unmount: true}, outcomes{"job": Blocked}, reasons{"dir/job": InUse})
	tt.Only(t, "dir", "job/image")
}

func TestCollectsOnAFullDisk(t *testing.T) {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mke2fs", "mount")
	tt.Enter(t, "dir/")
	command(t, "mke2fs", "-q", "-b", "1024", "-N", "512", "-m", "0", "image", "512K")
	command(t, "mount", "-o", "loop", "image", "dir")
	tt.Make(t, "dir/job/")
	data, err := os.Create("dir/job/data")
	tt.Must(t, err)
	for err == nil {
		_, err = data.Write(make([]byte, 1024))
		if err == nil {
			err = data.Sync()
		}
	}
	data.Close()
	age(t, "dir/job", 7*day)
	// No room is left in the directory for a tombstone's name.
	want := outcomes{"job": Removed, "lost+found": Excluded}
	for i := 0; unix.Mknod(fmt.Sprint("dir/n", i), unix.S_IFREG, 0) == nil; i++ {
		age(t, fmt.Sprint("dir/n", i), 0)
		want[fmt.Sprint("n", i)] = Recent
	}
	collect(t, &Collector{MinFree: Space{Percent: 50}}, want, nil)
	tt.Must(t, os.WriteFile("dir/data", make([]byte, 100<<10), 0o600))
}
