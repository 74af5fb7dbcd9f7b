package helper

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/catalog"
)

const (
	// processName is the helper's argv[0], which no child inherits.
	processName = "belay-helper"
	socketFD    = 3
	// restAfter is how long after its last call the helper gives memory back.
	restAfter = 3 * time.Second
)

// Main returns at once, unless this process was started as the helper. Then it
// serves its parent and exits. Call it first in main and in TestMain.
func Main() {
	if len(os.Args) != 2 || os.Args[0] != processName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // for ps, which would say "exe"
	unix.Umask(0)
	unix.CloseOnExec(socketFD)
	_ = unix.SetNonblock(socketFD, true) // blocking works too, with one more thread
	closeInherited()

	root := os.Args[1]
	s := server{host: points.New(root), drivers: map[string]driver.Driver{}, cancels: map[uint64]context.CancelFunc{}}
	for _, connected := range catalog.Drivers(root) {
		s.drivers[connected.Info.Name] = connected.Driver
	}
	s.serve(os.NewFile(socketFD, "parent"))
	os.Exit(0)
}

// closeInherited closes what belay's own parent left open, such as the lock of
// flock(1) or a pipe. All that Go opens is marked close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > socketFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

type server struct {
	host    *points.Host
	drivers map[string]driver.Driver

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
	sending sync.Mutex
}

// serve returns when the parent has gone.
func (s *server) serve(socket io.ReadWriter) {
	decoder, encoder := json.NewDecoder(socket), json.NewEncoder(socket)
	atRest := time.AfterFunc(restAfter, debug.FreeOSMemory)
	for {
		var message request
		if decoder.Decode(&message) != nil {
			return
		}
		atRest.Reset(restAfter)
		if message.Method == "" {
			s.cancel(message.ID)
			continue
		}
		ctx := s.begin(message)
		go func() {
			answer := s.answer(ctx, message)
			s.cancel(message.ID)
			s.sending.Lock()
			defer s.sending.Unlock()
			_ = encoder.Encode(answer) // the next read fails too
		}()
	}
}

func (s *server) begin(message request) (ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if message.Timeout > 0 {
		ctx, s.cancels[message.ID] = context.WithTimeout(context.Background(), message.Timeout)
	} else {
		ctx, s.cancels[message.ID] = context.WithCancel(context.Background())
	}
	return ctx
}

func (s *server) cancel(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancels[id]; cancel != nil {
		cancel()
		delete(s.cancels, id)
	}
}

func (s *server) answer(ctx context.Context, message request) (answer reply) {
	answer.ID = message.ID
	defer func() {
		// The helper has no standard error, and other volumes' calls are in flight.
		if cause := recover(); cause != nil {
			answer.Error = &driver.Error{Message: fmt.Sprintf("bug in %s: %v\n%s", message.Method, cause, debug.Stack())}
		}
	}()
	body, err := handlers[message.Method](callee{s.drivers[message.Driver], s.host}, ctx, message.Body)
	if err != nil {
		answer.Error = &driver.Error{Code: driver.CodeOf(err), Message: err.Error(), Kept: driver.Kept(err)}
	}
	answer.Body = body
	return answer
}
