package worker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Process is a worker, as its parent sees it. It is reaped when it exits,
// whether or not anyone waits for it.
type Process struct {
	// Pid is the worker's process ID.
	Pid int
	// Conn is a socket to the worker.
	Conn *net.UnixConn

	process *os.Process
	reaped  chan struct{}
	state   *os.ProcessState
	waitErr error
}

// Start starts a worker, whose Run gets args.
func (k *Kind) Start(args ...string) (*Process, error) {
	if !mainCalled {
		// The new process would run the whole program again, and start another.
		return nil, fmt.Errorf("cannot start %s: this program does not call worker.Main", k.Name)
	}
	socketType := unix.SOCK_STREAM
	if k.Packets {
		socketType = unix.SOCK_SEQPACKET
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[1])
	conn, err := connect(pair[0])
	if err != nil {
		return nil, err
	}
	p := &Process{Conn: conn, reaped: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the thread that forked ends, so it must last.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		pid, err := k.fork(pair[1], args)
		if err != nil {
			started <- err
			return
		}
		p.Pid = pid
		p.process, _ = os.FindProcess(pid) // never fails on Linux
		started <- nil
		p.state, p.waitErr = p.process.Wait()
		close(p.reaped)
	}()
	if err := <-started; err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return p, nil
}

func (k *Kind) fork(socket int, args []string) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Cloneflags: k.Namespaces}}
	if k.DiesWithParent {
		attr.Sys.Pdeathsig = unix.SIGKILL
	}
	if k.Foreground {
		attr.Files = append(inheritedBelow(socket), uintptr(socket))
	} else {
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		if err != nil {
			return 0, err
		}
		defer null.Close()
		attr.Files = []uintptr{null.Fd(), null.Fd(), null.Fd(), uintptr(socket)}
		attr.Dir, attr.Sys.Setsid = "/", true
	}
	// This path leads to the running program even after an upgrade has replaced its file.
	pid, err = syscall.ForkExec("/proc/self/exe", append([]string{k.Name, strconv.Itoa(len(attr.Files) - 1)}, args...), attr)
	if errors.Is(err, unix.ENOENT) {
		return 0, fmt.Errorf("/proc must be mounted: %w", err)
	}
	return pid, err
}

// inheritedBelow lists the descriptors below limit that this process was given,
// each under its own number. Higher ones pass to a child by themselves.
func inheritedBelow(limit int) []uintptr {
	const closed = ^uintptr(0)
	files := make([]uintptr, limit)
	for fd := range files {
		files[fd] = closed
		if isInherited(fd) {
			files[fd] = uintptr(fd)
		}
	}
	return files
}

// Signal sends a signal to the worker. It fails once the worker has been reaped.
func (p *Process) Signal(signal os.Signal) error { return p.process.Signal(signal) }

// Close kills the worker and closes Conn. It does not wait, since the worker may
// be unable to exit.
func (p *Process) Close() {
	_ = p.process.Kill() // it may have ended already
	_ = p.Conn.Close()
}

// Done is closed once the worker has been reaped.
func (p *Process) Done() <-chan struct{} { return p.reaped }

// Wait waits for Done, and says how the worker ended.
func (p *Process) Wait() (*os.ProcessState, error) {
	<-p.reaped
	return p.state, p.waitErr
}

// Dead reports whether the worker has ended. That includes one that was killed
// while a thread of it was stuck, which keeps Conn open and Done from closing.
func (p *Process) Dead() bool {
	select {
	case <-p.reaped:
		return true
	default:
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
		return err == nil && hasEnded(string(status))
	}
}

// hasEnded reads the status of a process's first thread. That thread is a zombie,
// unless it is the stuck one: then it has a SIGKILL that it cannot act on.
func hasEnded(status string) bool {
	_, rest, _ := strings.Cut(status, "\nSigPnd:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	pending, _ := strconv.ParseUint(mask, 16, 64)
	return strings.Contains(status, "\nState:\tZ") || pending&(1<<(unix.SIGKILL-1)) != 0
}
