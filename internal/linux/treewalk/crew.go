package treewalk

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// entriesBeforeCrew keeps a small tree on the caller's goroutine, where it
	// is done before another thread has woken.
	entriesBeforeCrew = 64
	filesPerShare     = 256
	maxWorkers        = 8
	// descriptorsPerJob is what a trail a million levels deep holds, with some to spare.
	descriptorsPerJob = 32
)

// crew runs jobs on other goroutines. It takes none until it is hired.
type crew struct {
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

func (c *crew) hire() {
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		c.room.Store(int64(min(uint64(8*workers), limit.Cur/(2*descriptorsPerJob))))
	}
	c.jobs = make(chan func(), workers)
	for range max(workers-1, 1) {
		c.idle.Add(1)
		go func() {
			for job := range c.jobs {
				c.run(job)
			}
		}()
	}
}

func (c *crew) hired() bool { return c.jobs != nil }

func (c *crew) run(job func()) {
	c.idle.Add(-1)
	job()
	c.idle.Add(1)
}

func (c *crew) dismiss() {
	if c.hired() {
		close(c.jobs)
	}
}

// hasRoom reports whether an offer is likely to be taken.
func (c *crew) hasRoom() bool {
	return c.idle.Load() > int64(len(c.jobs)) && c.room.Load() > 0
}

// offer queues a job, if a goroutine is idle.
func (c *crew) offer(g *group, job func()) bool {
	if !c.hasRoom() {
		return false
	}
	if g.wake == nil {
		g.wake = make(chan struct{}, 1)
	}
	room := c.room.Add(-1)
	if room >= 0 {
		select {
		case c.jobs <- func() { job(); c.finish(g) }:
			g.handed++
			return true
		default:
		}
	}
	c.room.Add(1)
	return false
}

func (c *crew) finish(g *group) {
	c.room.Add(1)
	g.finished.Add(1)
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// wait runs queued jobs until the group's are done. A job waits only for jobs
// that start after it, so this cannot deadlock.
func (c *crew) wait(g *group) {
	if g.handed == 0 {
		return
	}
	c.idle.Add(1)
	defer c.idle.Add(-1)
	for g.finished.Load() < int64(g.handed) {
		select {
		case job := <-c.jobs:
			c.run(job)
		case <-g.wake:
		}
	}
}
