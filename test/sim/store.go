package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

var errUnreachable = fmt.Errorf("%w: it cannot be reached", store.ErrRefused)

// fakeStore is a linearizable store with an election.
type fakeStore struct {
	world *world
	contents
	// embedded, while it is set, takes every call, and contents only follows it.
	embedded *embedded
	backup   *contents
	watches  []*watch
	leader   *term
	// created holds when each assignment was made. rewound is set once the store
	// has been lost or restored.
	created map[string]int
	rewound bool
}

// contents is what a backup holds.
type contents struct {
	revision model.Revision
	entries  map[string]store.Entry
}

func (c contents) clone() contents { return contents{c.revision, maps.Clone(c.entries)} }

func (c contents) put(entry store.Entry) {
	if entry.Value == nil {
		delete(c.entries, entry.Key)
	} else {
		c.entries[entry.Key] = entry
	}
}

func newStore(w *world) *fakeStore {
	return &fakeStore{world: w, created: map[string]int{}, contents: contents{entries: map[string]store.Entry{}}}
}

func (s *fakeStore) has(key string) bool { return s.entries[key].Value != nil }

func (s *fakeStore) list(prefix string) []store.Entry {
	var entries []store.Entry
	for key, entry := range s.entries {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

// stored decodes what the store holds now, and is nil for an absent key.
func stored[T any](w *world, key string) *T {
	object, err := store.Decode[T](w.store.entries[key])
	if err != nil {
		panic(err)
	}
	return object
}

func (s *fakeStore) commit(txn store.Txn) (model.Revision, error) {
	for key, revision := range txn.If {
		if s.entries[key].Revision != revision {
			return 0, store.ErrConflict
		}
	}
	if len(txn.Put) == 0 {
		return s.revision, nil
	}
	batch := store.Batch{Revision: s.revision + 1}
	for _, key := range slices.Sorted(maps.Keys(txn.Put)) {
		batch.Entries = append(batch.Entries, store.Entry{Key: key, Value: txn.Put[key], Revision: batch.Revision})
	}
	s.apply(batch)
	return s.revision, nil
}

// apply checks a commit's writes, stores them, and queues them for the watches.
func (s *fakeStore) apply(batch store.Batch) {
	s.revision = batch.Revision
	for _, entry := range batch.Entries {
		if s.world.trace != nil {
			s.world.say("    store@%d %s = %s", entry.Revision, short(entry.Key), short(string(entry.Value)))
		}
		s.world.checkWrite(entry)
		s.put(entry)
		for _, each := range s.watches {
			if !each.reset && strings.HasPrefix(entry.Key, each.prefix) {
				each.queue = append(each.queue, entry)
			}
		}
	}
	s.world.followBindings()
}

var hashes = regexp.MustCompile(`([0-9a-f]{4})[0-9a-f]{20}`)

// short cuts the hashes in a line of the trace.
func short(text string) string { return hashes.ReplaceAllString(text, "$1") }

// watch delivers commits late, and in batches.
type watch struct {
	name    string
	process *process
	prefix  string
	hear    func(store.Batch)
	queue   []store.Entry
	// reset is set after a gap, and after is the step until which the watch lags.
	reset bool
	// listing is a Reset batch that has been read, and is on its way.
	listing *store.Batch
	after   int
}

func (s *fakeStore) follow(p *process, name, prefix string, hear func(store.Batch)) *watch {
	s.watches = append(s.watches, &watch{name: name, process: p, prefix: prefix, hear: hear, reset: true})
	return s.watches[len(s.watches)-1]
}

func (c *watch) due() bool {
	return !c.process.cutOff && (c.reset || c.listing != nil || len(c.queue) > 0)
}

func (c *watch) interrupt() { c.reset, c.listing, c.queue = true, nil, nil }

func (c *watch) deliver() {
	w := c.process.world
	if c.reset {
		c.reset = false
		c.listing = &store.Batch{Reset: true, Revision: w.store.revision, Entries: w.store.list(c.prefix)}
		if !w.sole() {
			c.after = w.steps + w.random.IntN(10)
			return
		}
	}
	var batch store.Batch
	if c.listing != nil {
		batch = *c.listing
		c.listing = nil
	} else {
		batch.Revision = pick(w, c.queue).Revision
		count := 0
		for count < len(c.queue) && c.queue[count].Revision <= batch.Revision {
			count++
		}
		batch.Entries = c.queue[:count:count]
		c.queue = c.queue[count:]
	}
	if w.trace != nil {
		w.say("%s: hears of revision %d (reset: %t)", c.name, batch.Revision, batch.Reset)
	}
	c.hear(batch)
}

// client is a connection to the store: a process's, a controller's, which has
// a term, or with neither the user's.
type client struct {
	world   *world
	process *process
	term    *term
}

func (c client) reach(effect string) error {
	switch {
	case !c.world.pause(effect, nil):
		return errKilled
	case c.process != nil && c.process.cutOff:
		return errUnreachable
	default:
		return nil
	}
}

func (c client) Get(ctx context.Context, key string) (store.Entry, error) {
	if err := c.reach("Get"); err != nil {
		return store.Entry{}, err
	}
	if c.world.fateOf("Get", failsBefore) != succeeds {
		return store.Entry{}, errInjected
	}
	if e := c.world.store.embedded; e != nil {
		entry, err := e.memory.Get(ctx, key)
		e.checkAnswer(entry.Revision)
		return entry, err
	}
	entry := c.world.store.entries[key]
	entry.Key = key
	return entry, nil
}

func (c client) List(ctx context.Context, prefix string) ([]store.Entry, model.Revision, error) {
	if err := c.reach("List"); err != nil {
		return nil, 0, err
	}
	if e := c.world.store.embedded; e != nil {
		entries, revision, err := e.memory.List(ctx, prefix)
		for _, entry := range entries {
			e.checkAnswer(entry.Revision)
		}
		return entries, revision, err
	}
	return c.world.store.list(prefix), c.world.store.revision, nil
}

func (c client) Watch(context.Context, store.Watch, func(store.Batch)) error {
	return errors.New("the simulator delivers batches itself")
}

func (c client) Commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	w, effect := c.world, "node's Commit"
	if c.term != nil {
		effect = "controller's Commit"
	}
	if err := c.reach(effect); err != nil {
		return 0, err
	}
	if w.current != nil && w.current.severed {
		return 0, errUnreachable
	}
	switch e := w.store.embedded; {
	case e != nil && c.process == nil:
		return e.request(txn)
	case e != nil:
		return e.commit(ctx, txn)
	}
	commit := func() (model.Revision, error) {
		if c.term != nil && c.term != w.store.leader {
			return 0, fmt.Errorf("%w: not the leader", store.ErrRefused)
		}
		return w.store.commit(txn)
	}
	fate := w.fateOf(effect, failsBefore, failsAfter, landsLate)
	if fate == landsLate && w.embeds {
		fate = failsAfter // no commit to a store in the same process is still on its way
	}
	if w.trace != nil && c.process != nil {
		w.say("%s: %s%v", c.process.name, effect, fate)
	}
	switch fate {
	case failsBefore:
		return 0, errUnreachable
	case failsAfter:
		_, _ = commit() // the answer is lost
		return 0, errTimeout
	case landsLate:
		w.postpone(deferred{what: lateCommit, do: func() { _, _ = commit() }})
		return 0, errTimeout
	default:
		return commit()
	}
}

const lateCommit = "a late commit"
