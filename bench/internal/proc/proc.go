// Package proc reads what processes have used.
package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is the sum over some processes.
type Usage struct {
	// CPU includes the children that they have waited for.
	CPU time.Duration
	// PeakRSS is in MiB.
	PeakRSS float64
}

// Of returns what the processes have used so far.
func Of(tb testing.TB, pids ...int) (sum Usage) {
	const childrenUser, childrenSystem, tick = 13, 14, 10 * time.Millisecond
	for _, pid := range pids {
		// This is clock_getcpuclockid. /proc counts in ticks, which is too coarse.
		var own unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &own); err != nil {
			tb.Fatalf("the processor time of process %d: %v", pid, err)
		}
		ticks := number(tb, pid, "stat", ") ", childrenUser) + number(tb, pid, "stat", ") ", childrenSystem)
		sum.CPU += time.Duration(own.Nano()) + time.Duration(ticks)*tick
		sum.PeakRSS += number(tb, pid, "status", "VmHWM:", 0) / 1024
	}
	return sum
}

// Memory returns the processes' resident memory in MiB. A page that several of
// them map counts in rss for each, and in pss once.
func Memory(tb testing.TB, pids ...int) (rss, pss float64) {
	for _, pid := range pids {
		rss += number(tb, pid, "smaps_rollup", "\nRss:", 0) / 1024
		pss += number(tb, pid, "smaps_rollup", "\nPss:", 0) / 1024
	}
	return rss, pss
}

// Children returns the processes that one has started.
func Children(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(pids, child)
		}
	}
	return pids
}

func number(tb testing.TB, pid int, file, after string, index int) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, rest, found := strings.Cut(string(text), after)
	if !found {
		tb.Fatalf("no %q in the %s of process %d (%v)", after, file, pid, err)
	}
	n, err := strconv.ParseFloat(strings.Fields(rest)[index], 64)
	if err != nil {
		tb.Fatal(err)
	}
	return n
}
