package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/test/sandbox"
)

// patience is so long that running out of it cannot be a slow machine.
const patience = 90 * time.Second

// Killed is the Code of a process that SIGKILL ended.
const Killed = 128 + int(syscall.SIGKILL)

// Result is what a command did.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// Code is the exit status, 128 + N after signal N, or -1 while it runs.
	Code int

	tb testing.TB
}

func (r Result) String() string {
	return fmt.Sprintf("$ %s [status %d]\n%s%s", strings.Join(r.Args, " "), r.Code, r.Stdout, r.Stderr)
}

// Want fails the test unless the command had that status and printed each part,
// on either stream.
func (r Result) Want(code int, parts ...string) Result {
	r.tb.Helper()
	if r.Code != code || !r.printed(parts) {
		r.tb.Fatalf("want status %d and %q from\n%v", code, parts, r)
	}
	return r
}

func (r Result) printed(parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(r.Stdout+r.Stderr, part) })
}

// Process is a command that was started. It is killed when the test ends.
type Process struct {
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

type output struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.String()
}

// Command prepares belay with these arguments, for Launch. As in a shell, those
// at the front that look like NAME=VALUE go to the environment.
func (h *Host) Command(args ...string) *exec.Cmd {
	env := slices.Concat(os.Environ(), []string{"BELAY_ROOT=" + h.Root}, h.Env)
	for len(args) > 0 && isSetting(args[0]) {
		env, args = append(env, args[0]), args[1:]
	}
	cmd := exec.Command(Binary(), args...)
	cmd.Args[0], cmd.Dir, cmd.Env = "belay", h.Dir, env
	return cmd
}

func isSetting(arg string) bool { return strings.Contains(arg, "=") && !strings.HasPrefix(arg, "-") }

// Launch starts a command, and keeps what it prints.
func (h *Host) Launch(cmd *exec.Cmd) *Process {
	h.tb.Helper()
	p := &Process{tb: h.tb, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = time.Second // what a killed belay leaves running holds its pipes
	h.Must(cmd.Start())
	go func() {
		_ = cmd.Wait() // Result reads the status
		close(p.exited)
	}()
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.processes = append(h.processes, p)
	return p
}

// Start starts belay. The arguments are as for Command.
func (h *Host) Start(args ...string) *Process {
	h.tb.Helper()
	return h.Launch(h.Command(args...))
}

// Feed is Start with a standard input.
func (h *Host) Feed(stdin string, args ...string) *Process {
	h.tb.Helper()
	cmd := h.Command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return h.Launch(cmd)
}

// Run runs belay to its end, whatever the status.
func (h *Host) Run(args ...string) Result {
	h.tb.Helper()
	return h.Start(args...).Wait()
}

// OK is Run, and wants status 0.
func (h *Host) OK(args ...string) Result {
	h.tb.Helper()
	return h.Run(args...).Want(0)
}

// Serve starts `belay serve` with NAME=VALUE settings and then flags. It returns
// once that answers or, if BELAY_FAULT struck first, has been killed.
func (h *Host) Serve(settingsAndFlags ...string) *Process {
	h.tb.Helper()
	at := 0
	for at < len(settingsAndFlags) && isSetting(settingsAndFlags[at]) {
		at++
	}
	p := h.Start(slices.Insert(slices.Clone(settingsAndFlags), at, "serve")...)
	c := client.New(h.Root)
	defer c.Close()
	sandbox.Eventually(h.tb, func() error {
		if p.Exited() {
			p.Result().Want(Killed)
			return nil
		}
		if _, err := c.Nodes().List(h.tb.Context(), client.Query{}); errors.Is(err, client.ErrUnreachable) {
			return err
		}
		return nil
	})
	return p
}

// Transcript is every command so far, with what it printed.
func (h *Host) Transcript() string {
	var all strings.Builder
	for _, p := range h.started() {
		all.WriteString(p.Result().String())
	}
	return all.String()
}

func (h *Host) started() []*Process {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return slices.Clone(h.processes)
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Result is what the process has done so far.
func (p *Process) Result() Result {
	r := Result{Args: p.cmd.Args, Code: -1, tb: p.tb}
	if p.Exited() {
		r.Code = p.cmd.ProcessState.ExitCode()
		if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			r.Code = 128 + int(status.Signal())
		}
	}
	r.Stdout, r.Stderr = p.stdout.String(), p.stderr.String()
	return r
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.tb.Fatalf("still running:\n%v", p.Result())
	}
	return p.Result()
}

// Await waits until the process has printed each part.
func (p *Process) Await(parts ...string) {
	p.tb.Helper()
	sandbox.Eventually(p.tb, func() error {
		r := p.Result()
		if r.printed(parts) {
			return nil
		}
		err := fmt.Errorf("want %q from\n%v", parts, r)
		if r.Code >= 0 {
			p.tb.Fatal(err)
		}
		return err
	})
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process with SIGKILL.
func (p *Process) Kill() Result {
	p.tb.Helper()
	p.Signal(syscall.SIGKILL)
	return p.Wait()
}

// Stop ends the process with SIGTERM, and wants status 0.
func (p *Process) Stop() Result {
	p.tb.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait().Want(0)
}
