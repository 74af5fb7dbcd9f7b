package gc

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
	tt "github.com/belay-storage/belay/test/treetest"
)

const years = 1000 * day

// The real clock is used here, so only the dates that a program can set are old.
func TestOldDatesDoNotMakeANewTreeExpire(t *testing.T) {
	tt.Enter(t, "dir/unpacked/src/file", "dir/file")
	age(t, "dir", years)
	collect(t, &Collector{OlderThan: 7 * day}, outcomes{"unpacked": Recent, "file": Recent}, nil)
	tt.Intact(t, "dir/unpacked/src/file", "dir/file")
}

// nextTick returns a time that is later than every ctime so far, and earlier than
// every ctime to come. The kernel stamps files by a clock that moves in ticks.
func nextTick(t *testing.T) time.Time {
	t.Helper()
	now := time.Now()
	for {
		var coarse unix.Timespec
		tt.Must(t, unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse))
		if time.Unix(coarse.Unix()).After(now) {
			return now
		}
		time.Sleep(time.Millisecond)
	}
}

func TestChangeThatKeepsTheMtimeIsASignOfLife(t *testing.T) {
	tt.Enter(t, "dir/overwritten/file", "dir/linked/", "dir/shares/", "dir/idle/file", "moved/file", "cache", "other-cache")
	tt.Must(t, os.Link("cache", "dir/shares/file"))
	age(t, ".", years)
	cutoff := nextTick(t)

	tt.Make(t, "dir/overwritten/file")
	tt.Must(t, errors.Join(os.Rename("moved", "dir/moved"), os.Link("other-cache", "dir/linked/file"), os.Link("cache", "elsewhere")))
	age(t, "dir/overwritten/file", years)
	age(t, "dir/linked", years)
	collect(t, &Collector{OlderThan: day, now: func() time.Time { return cutoff.Add(day) }},
		outcomes{"overwritten": Recent, "moved": Recent, "linked": Recent, "shares": Removed, "idle": Removed}, nil)
	tt.Only(t, "dir", "overwritten/file", "moved/file", "linked/file")
}

func TestSandboxWithABoundSocketIsLeftWhole(t *testing.T) {
	tt.Enter(t, "dir/stream/log", "dir/datagram/log", "dir/stale/log")
	server, err := net.ListenUnix("unix", &net.UnixAddr{Name: "dir/stream/socket"})
	tt.Must(t, err)
	defer server.Close()
	receiver, err := net.ListenPacket("unixgram", "dir/datagram/socket")
	tt.Must(t, err)
	defer receiver.Close()
	tt.Must(t, unix.Mknod("dir/stale/socket", unix.S_IFSOCK|0o600, 0))
	age(t, "dir", 7*day)

	collect(t, &Collector{}, outcomes{"stream": Blocked, "datagram": Blocked, "stale": Removed},
		reasons{"dir/stream/socket": InUse, "dir/datagram/socket": InUse})
	tt.Only(t, "dir", "stream/log", "stream/socket", "datagram/log", "datagram/socket")
	tt.Must(t, server.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := server.Accept(); err == nil {
		t.Error("the check made a connection to the server")
	}
}

// Turning swap on would affect the whole machine, so the view is told of the file.
func TestSwapFileKeepsItsSandbox(t *testing.T) {
	dir := enterExpired(t, "dir/job/swap")
	job := newTask(t, &Collector{})
	scan, err := mounts.ScanNamespaces(t.Context())
	tt.Must(t, err)
	tree, err := treeuse.Locate(scan, job.at, job.name)
	tt.Must(t, err)
	v := &snapshot{usage: &mounts.Usage{}, swaps: []string{dir + "/dir/job/swap"}}
	if kept := v.user(tree, job.path); kept == nil || !strings.Contains(kept.Message, "swapoff") {
		t.Errorf("got %+v", kept)
	}
}

func TestRecentFilesThatOnlyAMountShowsKeepTheSandbox(t *testing.T) {
	enterExpired(t, "dir/written/tmp/", "dir/idle/tmp/", "dir/covered/tmp/", "dir/self/work/file", "dir/view/shm/", "shm/")
	for _, dir := range []string{"dir/written/tmp", "dir/idle/tmp", "dir/covered/tmp", "shm"} {
		tt.Tmpfs(t, dir, "file")
	}
	tt.Tmpfs(t, "dir/covered/tmp")
	tt.Bind(t, "dir/self/work", "dir/self/work")
	tt.Bind(t, "shm", "dir/view/shm")
	for _, file := range []string{"dir/written/tmp/file", "dir/self/work/file", "shm/file"} {
		age(t, file, time.Second)
	}
	for _, dryRun := range []bool{true, false} {
		collect(t, &Collector{Unmount: true, DryRun: dryRun},
			outcomes{"written": Recent, "self": Recent, "covered": Blocked, "idle": Removed, "view": Removed},
			reasons{"dir/covered/tmp": rmtree.Mounted})
	}
	tt.Must(t, unix.Unmount("dir/covered/tmp", 0))
	tt.Only(t, ".", "dir/written/tmp/file", "dir/covered/tmp/file", "dir/self/work/file", "shm/file")
}
