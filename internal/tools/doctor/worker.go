package doctor

import (
	"context"
	"encoding/gob"
	"errors"
	"net"

	"github.com/belay-storage/belay/internal/linux/worker"
)

var workerKind = worker.Register(worker.Kind{Name: "belay-doctor", Run: serve})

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

// serve answers the parent's requests until the parent has gone.
func serve(parent *net.UnixConn, _ []string) int {
	decoder, encoder := gob.NewDecoder(parent), gob.NewEncoder(parent)
	for {
		var asked request
		if decoder.Decode(&asked) != nil {
			return 0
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
	process *worker.Process
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// Start starts a worker. Its methods take turns, and none may follow an error
// from their context.
func Start() (*Worker, error) {
	process, err := workerKind.Start()
	if err != nil {
		return nil, err
	}
	return &Worker{process, gob.NewEncoder(process.Conn), gob.NewDecoder(process.Conn)}, nil
}

// Close kills the worker, and does not wait for it.
func (w *Worker) Close() { w.process.Close() }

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
