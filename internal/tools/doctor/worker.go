package doctor

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// processName is the worker's argv[0].
	processName = "belay-doctor"
	socketFD    = 3
)

// request has one of its fields set. It goes by gob, since a path need not be UTF-8.
type request struct {
	Examine *Options
	List    *ListOptions
}

type reply struct {
	Report Report
	Items  []Item
	Error  string
}

// Main returns at once, unless this process was started as a Worker. Then it
// serves its parent and exits. Call it first in main.
func Main() {
	if len(os.Args) != 1 || os.Args[0] != processName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // for ps, which would say "exe"
	unix.CloseOnExec(socketFD)
	socket := os.NewFile(socketFD, "parent")
	decoder, encoder := gob.NewDecoder(socket), gob.NewEncoder(socket)
	for {
		var asked request
		if decoder.Decode(&asked) != nil {
			os.Exit(0)
		}
		go func() { _ = encoder.Encode(answer(asked)) }() // if it fails, so does the next read
	}
}

func answer(asked request) (answered reply) {
	var err error
	if asked.Examine != nil {
		answered.Report, err = examine(context.Background(), *asked.Examine)
	} else {
		answered.Items, err = list(*asked.List)
	}
	if err != nil {
		answered.Error = err.Error()
	}
	return answered
}

// Worker is the process that does the looking. A thread whose FUSE request was
// read and never answered survives SIGKILL, and keeps its process from exiting
// and its files from closing. So the worker has none of its caller's files, and
// nobody waits for it.
type Worker struct {
	process *os.Process
	socket  *os.File
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// Start starts a worker. Its methods take turns, and none may follow an error
// from their context.
func Start() (*Worker, error) {
	inherited, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return nil, fmt.Errorf("/proc must be mounted: %w", err)
	}
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "worker"), os.NewFile(uintptr(pair[1]), "parent")
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{processName}, Dir: "/", ExtraFiles: []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	go func() { _ = cmd.Wait() }() // the socket tells of its death
	return &Worker{cmd.Process, ours, gob.NewEncoder(ours), gob.NewDecoder(ours)}, nil
}

// Close kills the worker, and does not wait for it.
func (w *Worker) Close() {
	_ = w.process.Kill()
	_ = w.socket.Close()
}

// Examine runs every check once.
func (w *Worker) Examine(ctx context.Context, options Options) (Report, error) {
	answered, err := w.ask(ctx, request{Examine: &options})
	return answered.Report, err
}

// List returns mounts in the order of a tree.
func (w *Worker) List(ctx context.Context, options ListOptions) ([]Item, error) {
	answered, err := w.ask(ctx, request{List: &options})
	return answered.Items, err
}

// ErrWorkerDied means that the Worker is of no further use.
var ErrWorkerDied = errors.New("the process that examines the host has died")

func (w *Worker) ask(ctx context.Context, asked request) (reply, error) {
	defer context.AfterFunc(ctx, w.Close)()
	var answered reply
	switch {
	case w.encoder.Encode(asked) != nil || w.decoder.Decode(&answered) != nil:
		if ctx.Err() != nil {
			return reply{}, ctx.Err()
		}
		return reply{}, ErrWorkerDied
	case answered.Error != "":
		return reply{}, errors.New(answered.Error)
	default:
		return answered, nil
	}
}
