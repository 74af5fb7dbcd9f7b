package sim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
	"github.com/belay-storage/belay/internal/store/local/memory"
)

const (
	// syncing is the effect of writing the store's ordered commits to its disk.
	syncing = "Sync"
	// requesting is the effect of a user's commit. One that stalls waits for its sync.
	requesting = "Request"
	// ampleRoom is more than a run writes between two syncs, and littleRoom lets
	// the planners run ahead for only a few commits.
	ampleRoom  = 1 << 20
	littleRoom = 33 << 10
)

// embedded is a sole host's store while its controller runs: the real store,
// over a fake disk. The fakeStore follows its commits as they are ordered, so
// that the checks see them. It implements engine.Drafts and memory.Disk.
type embedded struct {
	process *process
	memory  *memory.Store
	// planned feeds the planners, and ordered feeds the fakeStore.
	planned, ordered *memory.Drafts
	// disk is what a crash leaves.
	disk contents
	// remembered is what the checks knew before the first commit that is not on disk.
	remembered *knowledge
	// unattended is set during a sync that no task makes, and that may fail too.
	unattended bool
	// stopped is set after a write with an unknown outcome. As the real file does,
	// the disk then takes no more until belay is restarted.
	stopped bool
	// unshown is such a write of a commit that the store never showed.
	unshown *store.Batch
}

// knowledge is what the checks learn from commits, and must forget with them.
type knowledge struct {
	madeFor            map[string]*claim
	condemned, givenUp map[string]bool
	created            map[string]int
}

func (p *process) openEmbedded() {
	s := p.world.store
	e := &embedded{process: p, disk: s.clone()}
	e.memory = memory.Restore(s.list(""), s.revision, e)
	e.planned = e.memory.Drafts(e.beforeSync)
	e.ordered = e.memory.Drafts(e.beforeSync)
	e.ordered.Next() // the first batch is what the fakeStore already has
	s.watches = without(s.watches, p.watch)
	s.embedded = e
}

// beforeSync lets the world go on between a task's commit and its sync.
func (e *embedded) beforeSync() {
	e.follow()
	e.process.world.pause(syncing, nil)
}

// follow copies the commits that have been ordered to the fakeStore.
func (e *embedded) follow() {
	w := e.process.world
	batch, ok := e.ordered.Next()
	if !ok {
		return
	}
	if e.remembered == nil && batch.Revision > e.disk.revision {
		u := w.user
		e.remembered = &knowledge{maps.Clone(u.madeFor), maps.Clone(u.condemned), maps.Clone(u.givenUp), maps.Clone(w.store.created)}
	}
	w.store.apply(batch)
}

// crash loses the commits that are not on disk.
func (e *embedded) crash() {
	w := e.process.world
	w.say("the store was at revision %d, and its disk is at %d", w.store.revision, e.disk.revision)
	w.store.contents = e.disk
	w.store.embedded = nil
	if known := e.remembered; known != nil {
		w.user.madeFor = known.madeFor
		w.user.condemned = known.condemned
		w.user.givenUp = known.givenUp
		w.store.created = known.created
	}
	if e.unshown != nil {
		w.store.apply(*e.unshown)
	}
	w.followBindings()
}

// commit waits for the sync, unless the context is a draft's.
func (e *embedded) commit(ctx context.Context, txn store.Txn) (model.Revision, error) {
	revision, err := e.memory.Commit(ctx, txn)
	if !e.process.dead {
		e.follow()
	}
	return revision, err
}

// request makes a user's commit. About half of them are left waiting for their sync,
// so that the planners run ahead through them and a crash can take them.
func (e *embedded) request(txn store.Txn) (model.Revision, error) {
	w := e.process.world
	draft, ok := e.Draft(background)
	if ok && (w.drawFate(requesting, stalls) == stalls || w.oneIn(2)) {
		revision, err := e.commit(draft, txn)
		e.syncLater(e.Barrier())
		return revision, err
	}
	revision, err := e.commit(background, txn)
	e.checkAnswer(revision)
	return revision, err
}

// syncLater stands for a goroutine that syncs. The function may be nil.
func (e *embedded) syncLater(sync func(context.Context) error) {
	if sync == nil {
		return
	}
	e.process.world.postpone(deferred{what: syncing, process: e.process, do: func() {
		e.unattended = true
		_ = sync(background) // whoever next needs these commits tries again
		e.unattended = false
	}})
}

func (e *embedded) Deliver() {
	p := e.process
	batch, ok := e.planned.Next()
	if !ok {
		return
	}
	own := batch
	own.Entries = slices.DeleteFunc(slices.Clone(batch.Entries), func(entry store.Entry) bool {
		return !strings.HasPrefix(entry.Key, p.watch.prefix)
	})
	p.term.controller.Hear(p.world.doctor(batch))
	p.watch.hear(own)
}

func (e *embedded) Draft(ctx context.Context) (context.Context, bool) {
	return e.planned.Draft(ctx)
}

func (e *embedded) Barrier() func(context.Context) error {
	w := e.process.world
	barrier := e.planned.Barrier()
	if barrier == nil || w.noBarrier {
		return nil
	}
	return func(ctx context.Context) error {
		if !w.pause(syncing, nil) {
			return errKilled
		}
		return barrier(ctx)
	}
}

func (e *embedded) Room() int { return e.process.storeRoom }

// Persist cannot pause, since the store's other callers would block on its turn.
func (e *embedded) Persist(entries map[string]store.Entry, revision model.Revision, promised bool) error {
	w := e.process.world
	if e.process.dead {
		return errKilled
	}
	fate := succeeds
	if e.stopped {
		fate = failsBefore
	} else if w.current != nil || e.unattended {
		fate = w.drawFate(syncing, failsBefore, failsBefore, failsAfter)
	}
	if w.trace != nil {
		w.say("    the store syncs up to %d%v", revision, fate)
	}
	switch {
	case fate == failsBefore:
		return fmt.Errorf("%w: %w", store.ErrRefused, errInjected)
	case w.lyingDisk:
	case fate == failsAfter && !promised:
		e.unshown = &store.Batch{Revision: revision}
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			e.unshown.Entries = append(e.unshown.Entries, entries[key])
		}
	default:
		for _, entry := range entries {
			e.disk.put(entry)
		}
		e.disk.revision = revision
		e.remembered = nil
	}
	if fate == failsAfter {
		e.stopped = true
		w.postpone(deferred{what: "the operator restarts belay", process: e.process, do: e.process.restart})
		return errInjected
	}
	return nil
}

// checkAnswer takes the latest revision that an answer of the store shows.
func (e *embedded) checkAnswer(revision model.Revision) {
	if revision > e.disk.revision {
		e.process.world.violate(syncedFirst, "an answer shows revision %d, and the disk has only %d", revision, e.disk.revision)
	}
}

// checkSynced comes before each effect that a crash cannot take back.
func (w *world) checkSynced(effect string) {
	e, t := w.store.embedded, w.current
	if e != nil && t != nil && t.plannedAt > e.disk.revision {
		w.violate(syncedFirst, "%s rests on revision %d, and the disk has only %d", effect, t.plannedAt, e.disk.revision)
	}
}

// changeStoreRoom fills or frees the disk of a sole host's store.
func (w *world) changeStoreRoom(m *machine) {
	m.storeRoom = pick(w, []int{0, littleRoom, ampleRoom})
	w.say("%s: the store has room for %d bytes", m.name, m.storeRoom)
}

// crashBeforeSync ends the process while a request and what follows from it are
// only in memory.
func (w *world) crashBeforeSync(m *machine) {
	w.barred[syncing] = true
	w.user.act(m)
	w.poll()
	w.runSteps(w.random.IntN(10))
	delete(w.barred, syncing)
	if w.oneIn(3) {
		m.powerOff(true)
	} else {
		m.crash()
	}
	m.mayRestart()
}
