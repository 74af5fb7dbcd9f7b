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
	"github.com/belay-storage/belay/internal/linux/worker"
)

// restAfter is how long after its last call the helper gives memory back.
const restAfter = 3 * time.Second

var kind = worker.Register(worker.Kind{Name: "belay-helper", Run: run, DiesWithParent: true})

// run is the main function of the helper process. Its argument is the root.
func run(parent *net.UnixConn, args []string) int {
	unix.Umask(0)
	root := args[0]
	s := server{root: root, host: points.New(root), drivers: builtIn(root), cancels: map[uint64]context.CancelFunc{}}
	s.serve(parent)
	return 0
}

type server struct {
	root    string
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
		if err := decoder.Decode(&message); err != nil {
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
		// A crash would fail other volumes' calls, and nobody would see its message.
		if cause := recover(); cause != nil {
			answer.Error = &driver.Error{Message: fmt.Sprintf("bug in %s: %v\n%s", message.Method, cause, debug.Stack())}
		}
	}()
	var err error
	if message.Driver != "" {
		answer.Body, err = s.callDriver(ctx, message)
	} else {
		answer.Body, err = hostHandlers[message.Method](s.host, ctx, message.Body)
	}
	answer.Error = driver.Flatten(err)
	return answer
}
