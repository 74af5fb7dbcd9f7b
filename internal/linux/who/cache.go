package who

import (
	"maps"
	"sync"
	"time"
)

// remembered is how long a name is believed, since a container can be renamed.
const remembered = 10 * time.Second

var names = &cache{find: findName, patience: time.Second}

// name is what an engine calls a container.
type name struct{ container, pod string }

// cache keeps an engine's directory that hangs from holding up those who ask for names.
type cache struct {
	find     func(id string, pid int) name
	patience time.Duration

	mu       sync.Mutex
	searches map[string]*search
}

// search is one look at the engines' files. Its name is set when done closes.
type search struct {
	deadline time.Time
	done     chan struct{}
	name
}

func (s *search) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// of returns the name of the container that a process is in, or else its short ID.
func (c *cache) of(id string, pid int) name {
	if s := c.begin(id, pid); s != nil {
		select {
		case <-s.done:
		case <-time.After(time.Until(s.deadline)):
		}
		if s.finished() && s.container != "" {
			return s.name
		}
	}
	return name{container: id[:12]}
}

// begin returns a container's search. It starts none while another is overdue, because
// each would cost a thread and a wait.
func (c *cache) begin(id string, pid int) *search {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.searches, func(_ string, s *search) bool { return s.finished() && time.Since(s.deadline) > remembered })
	if s := c.searches[id]; s != nil {
		return s
	}
	for _, s := range c.searches {
		if !s.finished() && time.Since(s.deadline) >= 0 {
			return nil
		}
	}
	s := &search{deadline: time.Now().Add(c.patience), done: make(chan struct{})}
	if c.searches == nil {
		c.searches = map[string]*search{}
	}
	c.searches[id] = s
	go func() {
		s.name = c.find(id, pid)
		close(s.done)
	}()
	return s
}
