package helper

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/agent/points"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/catalog"
	"github.com/belay-storage/belay/internal/linux/worker"
)

// restAfter is how long after its last call the helper gives memory back.
const restAfter = 3 * time.Second

var kind = worker.Register(worker.Kind{Name: "belay-helper", Run: run, DiesWithParent: true})

func run(parent *net.UnixConn, args []string) int {
	unix.Umask(0)
	root := args[0]
	s := server{host: points.New(root), drivers: map[string]driver.Driver{}, cancels: map[uint64]context.CancelFunc{}}
	for _, connected := range catalog.Drivers(root) {
		s.drivers[connected.Info.Name] = connected.Driver
	}
	s.serve(parent)
	return 0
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
