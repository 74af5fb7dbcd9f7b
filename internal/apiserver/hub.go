package apiserver

import "sync"

// hub wakes each waiter for just the keys that it read.
type hub struct {
	mu sync.Mutex
	// interests is keyed by a key, or by a prefix with its closing slash.
	interests map[string]map[*interest]struct{}
}

// waiter is one request that waits. Its hub's lock guards stale.
type waiter struct {
	wake  chan struct{}
	stale map[*interest]struct{}
}

// interest is the set of keys that were read for one answer of a waiter.
type interest struct {
	waiter *waiter
	index  int
	keys   []string
}

func newWaiter() *waiter {
	return &waiter{wake: make(chan struct{}, 1), stale: map[*interest]struct{}{}}
}

// follow comes before the read of a key, so that no change falls between them.
func (h *hub) follow(in *interest, key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.interests[key] == nil {
		h.interests[key] = map[*interest]struct{}{}
	}
	h.interests[key][in] = struct{}{}
	in.keys = append(in.keys, key)
}

func (h *hub) forget(in *interest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range in.keys {
		delete(h.interests[key], in)
		if len(h.interests[key]) == 0 {
			delete(h.interests, key)
		}
	}
	in.keys = in.keys[:0]
	delete(in.waiter.stale, in)
}

// takeStale returns the interests whose answers must be worked out again.
func (h *hub) takeStale(w *waiter) map[*interest]struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	stale := w.stale
	w.stale = map[*interest]struct{}{}
	return stale
}

func (h *hub) changed(key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if key == "" {
		for followed := range h.interests {
			h.wake(followed)
		}
		return
	}
	h.wake(key)
	for i := range len(key) {
		if key[i] == '/' {
			h.wake(key[:i+1])
		}
	}
}

func (h *hub) wake(key string) {
	for in := range h.interests[key] {
		in.waiter.stale[in] = struct{}{}
		select {
		case in.waiter.wake <- struct{}{}:
		default:
		}
	}
}
