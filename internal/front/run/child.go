package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/agent/owner"
	"github.com/belay-storage/belay/internal/linux/worker"
)

var childKind = worker.Register(worker.Kind{
	Name: "belay-run-child", Run: obey, Foreground: true, Packets: true, Namespaces: unix.CLONE_NEWNS,
})

const maxMessage = 64 << 10

// order is a message to the child. Exactly one field is set.
type order struct {
	// Isolate is the root whose mounts are to be dropped.
	Isolate string `json:",omitempty"`
	// Attach is where to put the mount that comes with the order.
	Attach string `json:",omitempty"`
	// Enter is the working directory.
	Enter string `json:",omitempty"`
	Exec  bool   `json:",omitempty"`
}

// answer is the child's reply to each order. A successful Exec closes the socket instead.
type answer struct {
	Message string
	Status  int
}

func (a answer) Error() string { return a.Message }

// child is the first process in the namespace.
type child struct {
	process *worker.Process
	owner   api.Owner
	// pin keeps the namespace alive, so that its number cannot pass to another while its
	// processes are looked for.
	pin *os.File
}

func startChild(command []string) (*child, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc is not that of this PID namespace, so the command's processes could not be followed\nmount it anew, as unshare --mount-proc does")
	}
	process, err := childKind.Start(command...)
	if err != nil {
		return nil, fmt.Errorf("make a mount namespace: %w", err)
	}
	c := &child{process: process}
	c.owner, c.pin, err = owner.Of(process.Pid)
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func send[T order | answer](conn *net.UnixConn, message T, file *os.File) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_, _, err = conn.WriteMsgUnix(data, rights, nil)
	return err
}

func receive[T order | answer](conn *net.UnixConn) (message T, file *os.File, err error) {
	data, control := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return message, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(controls) == 1 {
		if fds, _ := unix.ParseUnixRights(&controls[0]); len(fds) == 1 {
			file = os.NewFile(uintptr(fds[0]), "volume")
		}
	}
	err = json.Unmarshal(data[:n], &message)
	return message, file, err
}

// ask has the child carry out an order, which may hang on a filesystem.
func (c *child) ask(ctx context.Context, o order, file *os.File) error {
	defer context.AfterFunc(ctx, func() { _ = c.process.Conn.SetDeadline(time.Now()) })()
	var reply answer
	err := send(c.process.Conn, o, file)
	if err == nil {
		reply, _, err = receive[answer](c.process.Conn)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("the process that prepares the namespace has gone: %w", err)
	case reply.Message != "":
		return reply
	default:
		return nil
	}
}

// exec turns the child into the command. An error comes with an exit status.
func (c *child) exec(ctx context.Context) (int, error) {
	err := c.ask(ctx, order{Exec: true}, nil)
	var reply answer
	switch {
	case errors.Is(err, io.EOF):
		return 0, nil
	case errors.As(err, &reply):
		return reply.Status, err
	default:
		return statusNotDone, err
	}
}

// wait returns the command's exit status as a shell would.
func (c *child) wait() (int, error) {
	state, err := c.process.Wait()
	if err != nil {
		return statusNotDone, err
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return statusSignalsFrom + int(status.Signal()), nil
	}
	return state.ExitCode(), nil
}

// reaped reports whether the child's process ID may have gone to another process.
func (c *child) reaped() bool {
	select {
	case <-c.process.Done():
		return true
	default:
		return false
	}
}

// waitForRest returns once the namespace has no process. It calls waiting, once,
// if it finds any.
func (c *child) waitForRest(waiting func(count int)) error {
	for said := false; ; {
		pids, err := owner.Processes(c.owner)
		if len(pids) == 0 && errors.Is(err, owner.ErrUnsettled) {
			continue
		}
		if len(pids) == 0 {
			return err
		}
		if !said {
			said = true
			waiting(len(pids))
		}
		// All of them must end, so any one will do to wait for.
		if err := c.waitFor(pids[0]); err != nil {
			return err
		}
	}
}

func (c *child) waitFor(pid int) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(fd)
	// The number may have gone to another process before it was opened.
	if !owner.Has(c.owner, pid) {
		return nil
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
	}
}

// close ends a child that never became the command, and lets the namespace go.
func (c *child) close() {
	c.process.Close()
	// A child that is stuck on a filesystem survives the kill. The release then
	// names it as what it waits for.
	select {
	case <-c.process.Done():
	case <-time.After(5 * time.Second):
	}
	_ = c.pin.Close()
}
