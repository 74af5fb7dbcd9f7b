package manifestdir

import (
	"context"
	"encoding/gob"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/belay-storage/belay/internal/linux/worker"
)

// The directory is touched only by a process of its own. A thread that waits on
// a hung mount can survive SIGKILL, and would keep belay alive, and its locks.
var readerKind = worker.Register(worker.Kind{Name: "belay-manifests", Run: serveReads})

const watchFlag = "watch"

// message answers a request, or else says that the directory has changed.
type message struct {
	Answer   bool
	Snapshot snapshot
}

// serveReads reads the directory once for each byte that its parent sends, until
// the parent has gone.
func serveReads(parent *net.UnixConn, args []string) int {
	dir, watch := args[0], args[1] == watchFlag
	var mu sync.Mutex
	encoder := gob.NewEncoder(parent)
	send := func(m message) {
		mu.Lock()
		defer mu.Unlock()
		if encoder.Encode(m) != nil {
			os.Exit(1)
		}
	}
	rewatch := func() {}
	if watch {
		rewatch = watchDir(dir, func() { send(message{}) })
	}
	for request := make([]byte, 1); ; {
		if _, err := parent.Read(request); err != nil {
			return 0
		}
		go func() {
			rewatch()
			send(message{Answer: true, Snapshot: scan(dir)})
		}()
	}
}

// watchDir returns a function that watches whatever is at the path by then.
// Where a watch cannot be had, the rescan stands in for it.
func watchDir(dir string, changed func()) func() {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return func() {}
	}
	go func() {
		for {
			select {
			case event := <-watcher.Events:
				if event.Name == dir || filepath.Dir(event.Name) == dir {
					changed()
				}
			case <-watcher.Errors: // events were lost, which a read makes up for
				changed()
			}
		}
	}()
	return func() {
		_ = watcher.Add(filepath.Dir(dir))
		_ = watcher.Add(dir)
	}
}

// reader is belay's end of that process. It has one request outstanding at most.
type reader struct {
	dir string
	// changed, if set, is called when the directory is worth reading again.
	changed func()

	process *worker.Process
	answers chan snapshot
	overdue bool
}

func (r *reader) start() error {
	watch := ""
	if r.changed != nil {
		watch = watchFlag
	}
	process, err := readerKind.Start(r.dir, watch)
	if err != nil {
		return err
	}
	answers := make(chan snapshot, 1)
	r.process, r.answers, r.overdue = process, answers, false
	go func() {
		for decoder := gob.NewDecoder(process.Conn); ; {
			var m message
			if decoder.Decode(&m) != nil {
				break
			}
			if m.Answer {
				answers <- m.Snapshot
			} else {
				r.changed()
			}
		}
		close(answers)
	}()
	return nil
}

// read returns the directory as it was at some time during the call.
func (r *reader) read(ctx context.Context) snapshot {
	if r.dir == "" {
		return snapshot{}
	}
	if r.process == nil {
		if err := r.start(); err != nil {
			return snapshot{Problem: "its reader cannot start: " + err.Error()}
		}
	}
	for limit := patience; ; limit = audit { // a late answer shows it to be slow, not hung
		stale := r.overdue
		if !stale {
			_, _ = r.process.Conn.Write([]byte{0}) // if the process has ended, answers is closed
		}
		r.overdue = true
		select {
		case seen, alive := <-r.answers:
			r.overdue = false
			if !alive {
				r.close()
				return snapshot{Problem: "its reader ended"}
			}
			if !stale {
				return seen
			}
		case <-time.After(limit):
			return snapshot{Problem: "it does not answer"}
		case <-ctx.Done():
			return snapshot{Problem: ctx.Err().Error()}
		}
	}
}

// close does not wait, since the process may be unable to die.
func (r *reader) close() {
	if r.process != nil {
		r.process.Close()
		r.process = nil
	}
}
