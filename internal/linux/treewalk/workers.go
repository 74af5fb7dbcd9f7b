package treewalk

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// entriesBeforeWorkers keeps a small tree on the caller's goroutine, where it
	// is done before another thread has woken.
	entriesBeforeWorkers = 64
	filesPerShare        = 256
	maxWorkers           = 8
	// descriptorsPerJob is what a trail a million levels deep holds, with some to spare.
	descriptorsPerJob = 32
)

// workerPool runs jobs on other goroutines. It takes none until it is started.
type workerPool struct {
	jobs chan func()
	// idle counts the goroutines that wait for a job.
	idle atomic.Int64
	// room is how many more jobs may be unfinished at once.
	room atomic.Int64
}

// group is the jobs that one goroutine has handed out and must wait for.
type group struct {
	handed   int
	finished atomic.Int64
	wake     chan struct{}
}

func (p *workerPool) start() {
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		p.room.Store(int64(min(uint64(8*workers), limit.Cur/(2*descriptorsPerJob))))
	}
	p.jobs = make(chan func(), workers)
	for range max(workers-1, 1) {
		p.idle.Add(1)
		go func() {
			for job := range p.jobs {
				p.run(job)
			}
		}()
	}
}

func (p *workerPool) started() bool { return p.jobs != nil }

func (p *workerPool) run(job func()) {
	p.idle.Add(-1)
	job()
	p.idle.Add(1)
}

func (p *workerPool) stop() {
	if p.started() {
		close(p.jobs)
	}
}

// hasRoom reports whether an offer is likely to be taken.
func (p *workerPool) hasRoom() bool {
	return p.idle.Load() > int64(len(p.jobs)) && p.room.Load() > 0
}

// offer queues a job, if a goroutine is idle.
func (p *workerPool) offer(g *group, job func()) bool {
	if !p.hasRoom() {
		return false
	}
	if g.wake == nil {
		g.wake = make(chan struct{}, 1)
	}
	room := p.room.Add(-1)
	if room >= 0 {
		select {
		case p.jobs <- func() { job(); p.finish(g) }:
			g.handed++
			return true
		default:
		}
	}
	p.room.Add(1)
	return false
}

func (p *workerPool) finish(g *group) {
	p.room.Add(1)
	g.finished.Add(1)
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// wait runs queued jobs until the group's are done. A job waits only for jobs
// that start after it, so this cannot deadlock.
func (p *workerPool) wait(g *group) {
	if g.handed == 0 {
		return
	}
	p.idle.Add(1)
	defer p.idle.Add(-1)
	for g.finished.Load() < int64(g.handed) {
		select {
		case job := <-p.jobs:
			p.run(job)
		case <-g.wake:
		}
	}
}
