package run

import (
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/owner"
)

// passed are the signals that go on to the command. Those of job control are
// left alone: they stop and continue the whole process group.
var passed = []unix.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH,
}

// signals catches them for the whole of a run, so that none falls between two
// of its phases.
type signals struct {
	caught      chan os.Signal
	hadTerminal bool
}

func catchSignals() *signals {
	s := &signals{caught: make(chan os.Signal, 16)}
	_, s.hadTerminal = foregroundGroup()
	for _, sig := range passed {
		// Catching one that nohup ignores would undo that for the command.
		if !signal.Ignored(sig) {
			signal.Notify(s.caught, sig)
		}
	}
	return s
}

func (s *signals) stop() { signal.Stop(s.caught) }

// handle calls fn for each signal, until the returned function has returned.
func (s *signals) handle(fn func(unix.Signal)) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for {
			select {
			case <-quit:
				return
			case caught := <-s.caught:
				if sig, ok := caught.(unix.Signal); ok {
					fn(sig)
				}
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

// onEnding is handle for the signals that would end a process.
func (s *signals) onEnding(fn func(number int)) (stop func()) {
	return s.handle(func(sig unix.Signal) {
		if sig != unix.SIGWINCH {
			fn(int(sig))
		}
	})
}

// passTo sends signals to the command or, once that has ended, to the processes
// that it left.
func (s *signals) passTo(c *child) (stop func()) {
	return s.handle(func(sig unix.Signal) {
		if !c.reaped() && (s.alreadyGot(c.process.Pid, sig) || c.process.Signal(sig) == nil) {
			return
		}
		pids, _ := owner.Processes(c.owner)
		// Only processes whose parents have gone are signalled, so that a server stops its own
		// workers.
		for _, pid := range slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return slices.Contains(pids, parentOf(pid)) }) {
			process, _ := os.FindProcess(pid) // never fails on Linux
			if owner.Has(c.owner, pid) && !s.alreadyGot(pid, sig) {
				_ = process.Signal(sig)
			}
			_ = process.Release()
		}
	})
}

// alreadyGot reports whether the terminal has sent the signal to pid as well, because it
// is in this process group. Go does not say who sent a signal, so this goes by whether the
// terminal could have.
func (s *signals) alreadyGot(pid int, sig unix.Signal) bool {
	if group, err := unix.Getpgid(pid); err != nil || group != unix.Getpgrp() {
		return false
	}
	foreground, hasTerminal := foregroundGroup()
	switch sig {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGWINCH:
		// A group outside this PID namespace has the number 0, whichever it is.
		return hasTerminal && foreground != 0 && foreground == unix.Getpgrp()
	case unix.SIGHUP:
		// A hang-up goes to the session's leader alone, and from there to groups.
		session, _ := unix.Getsid(0)
		return s.hadTerminal && !hasTerminal && session != os.Getpid()
	default:
		return false
	}
}

func foregroundGroup() (group int, hasTerminal bool) {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	id, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(id), err == nil
}

// parentOf returns 0 for a process that has gone.
func parentOf(pid int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	number, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(number)
	return parent
}
