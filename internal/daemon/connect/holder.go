package connect

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/mounts"
)

// holderLook is the time between two looks at the process that holds the root.
const holderLook = 200 * time.Millisecond

// stoppedHolder is a process that has the root's lock and is stopped. The lock
// cannot be taken from it, since it would go on writing once it is continued.
type stoppedHolder struct {
	dir, command string
	pid          int
}

func (s *stoppedHolder) Error() string {
	return fmt.Sprintf("process %d (%q) holds the root %s, and is stopped; continue it with `kill -CONT %[1]d`, "+
		"or end it with `kill -KILL %[1]d`, which leaves every volume as it is", s.pid, s.command, s.dir)
}

// holderWatch follows the process that holds a root.
type holderWatch struct {
	dir string
	// next is the time of the next look. Work that is quick pays for none.
	next time.Time
}

func watchHolder(dir string) *holderWatch {
	return &holderWatch{dir: dir, next: time.Now().Add(holderLook)}
}

// stopped returns the holder if a look is due and finds it stopped.
func (w *holderWatch) stopped() *stoppedHolder {
	if time.Now().Before(w.next) {
		return nil
	}
	w.next = time.Now().Add(holderLook)
	return ifStopped(w.dir, holderOf(w.dir))
}

// whileHolderRuns returns a context that ends, with a *stoppedHolder as its cause,
// if the holder is stopped. The kernel accepts connections for a stopped process.
func whileHolderRuns(ctx context.Context, dir string) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for pid := 0; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(holderLook):
			}
			if pid == 0 {
				pid = holderOf(dir)
			}
			if holder := ifStopped(dir, pid); holder != nil {
				cancel(holder)
			}
		}
	}()
	return ctx, cancel
}

// holderOf returns the process that has the lock, or -1 if the kernel shows none.
func holderOf(dir string) int {
	var stat unix.Stat_t
	// The list of locks has the mount table's device, which on btrfs is not that of stat.
	mount, _, err := mounts.At(dir + "/.")
	if err != nil || unix.Stat(dir, &stat) != nil {
		return -1
	}
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(mount.Device), unix.Minor(mount.Device), stat.Ino)
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// A line reads "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF".
		if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && fields[5] == file {
			pid, _ := strconv.Atoi(fields[4])
			return pid
		}
	}
	return -1
}

func ifStopped(dir string, pid int) *stoppedHolder {
	process := "/proc/" + strconv.Itoa(pid)
	status, _ := os.ReadFile(process + "/status")
	if !strings.Contains(string(status), "\nState:\tT") {
		return nil
	}
	line, _ := os.ReadFile(process + "/cmdline")
	words := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	// The arguments of the user's own command may hold a password.
	if i := slices.Index(words, "run"); i >= 0 {
		words = words[:i+1]
	}
	return &stoppedHolder{dir: dir, command: strings.Join(words, " "), pid: pid}
}
