//go:build faults

package fault

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	target, fatalHit = parse(os.Getenv("BELAY_FAULT"))
	hits             atomic.Int64

	stallAt, stallFile, _ = strings.Cut(os.Getenv("BELAY_STALL"), ":")
)

// parse panics at a bad setting, since a kill test that never kills would pass.
func parse(setting string) (string, int64) {
	if setting == "" {
		return "", 0
	}
	name, count, _ := strings.Cut(setting, ":")
	n, err := strconv.ParseInt(count, 10, 64)
	if name == "" || err != nil || n < 1 {
		panic(fmt.Sprintf("BELAY_FAULT is %q; write NAME:N or any:N, with N from 1", setting))
	}
	return name, n
}

// Point marks a place where a crash must be survived.
func Point(name string) {
	for name == stallAt && syscall.Access(stallFile, syscall.F_OK) == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if (target != name && target != "any") || hits.Add(1) < fatalHit {
		return
	}
	fmt.Fprintln(os.Stderr, "fault: killed at", name)
	if err := syscall.Kill(os.Getpid(), syscall.SIGKILL); err != nil {
		panic(err)
	}
	// Nothing may pass the point while the signal is on its way.
	time.Sleep(time.Hour)
}
