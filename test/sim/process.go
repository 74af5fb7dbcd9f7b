package sim

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/controller"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/status"
	"github.com/belay-storage/belay/internal/core/store"
)

// process is one run of belay on a machine, put together as the daemon does it.
type process struct {
	*machine
	engine *engine.Engine
	node   *node.Node
	board  *status.Board
	watch  *watch
	term   *term
	dead   bool
	// calling holds the volumes that have a driver's call in flight.
	calling []*volume
	// renoted holds the keys whose notes have changed since they were checked,
	// and ready the points that the notes say are ready.
	renoted []string
	ready   []readiness
}

// term is one controller's time as leader, and after that until it finds out.
type term struct {
	number     int
	process    *process
	controller *controller.Controller
	board      *status.Board
	watch      *watch
	deposed    time.Time
}

func (w *world) addMachine(name string) {
	m := &machine{world: w, name: name, off: true, absent: map[string]bool{}, permits: map[string]int{},
		discards: map[string]int{}, volumeRecords: map[string]records.Record{}}
	m.nodeIDs = []string{name}
	m.zone = zones[0]
	m.storeRoom = ampleRoom
	m.journal = journal{machine: m, records: map[string][]byte{}}
	w.machines = append(w.machines, m)
}

func (w *world) sole() bool { return len(w.machines) == 1 }

// start boots the machine if it is off, and runs belay on it.
func (m *machine) start() {
	w := m.world
	if m.process != nil {
		return
	}
	if m.off {
		m.off = false
		m.boot = fmt.Sprint("boot", w.unique())
	}
	w.say("%s: belay starts in %s", m.name, m.boot)
	p := &process{machine: m, engine: engine.New(w.random.Uint64(), w.now)}
	p.board = p.newBoard()
	p.node = node.New(node.Config{
		Name: m.name, Root: rootPath, Boot: m.boot, SELinux: true, Engine: p.engine, Board: p.board,
		Store: client{world: w, process: p}, Journal: &m.journal, Host: host{m}, Log: slog.New(logChecker{w}),
		Compare: p.comparer().Compare,
	})
	m.process = p
	m.forgetUntraceable()
	m.forgiveCalls()
	from := node.Recovery{
		Records: maps.Clone(m.journal.records), Lost: m.journal.lost, Found: m.survey(),
		Marker: func(where layout.Point) []byte { return m.at(where).marker },
	}
	m.journal.lost = false
	if w.amnesia {
		from.Records = nil
	}
	must(p.node.Recover(from))
	for _, k := range w.backend.kinds {
		if !m.absent[k.Name] {
			p.node.SetDriver(k.Name, p.connect(k, nil))
		} else if m.changedZone {
			m.toldZoneLate = true
		}
	}
	p.join()
	p.node.List()
	w.announcePresence()
}

func (p *process) join() {
	w := p.world
	direct := client{world: w}
	if !w.store.has(model.ClusterKey) {
		found := cluster.Found
		if w.founded {
			found = cluster.Refound
		}
		w.founded = true
		must(found(background, direct, clusterName, fmt.Sprint("store", w.unique())))
	}
	if p.everForgotten {
		w.store.backup = nil // one that lacks a node cannot wait for it
	}
	if !p.cutOff || !w.store.has(model.NodeKey(p.name)) {
		must(cluster.Join(background, direct, p.name, "root-"+p.name, w.now))
	}
	storeID := stored[model.Cluster](w, model.ClusterKey).Store
	p.watch = w.store.follow(p, p.name+"'s node", model.NodePrefix(p.name), func(batch store.Batch) { p.node.Hear(storeID, batch) })
	if w.sole() {
		p.watch.deliver()
		if p.node.StoreIsOlder() || p.seen > w.store.revision {
			w.newEpoch()
		}
		p.seen = 0
	}
}

func (w *world) newEpoch() {
	w.say("a new epoch begins")
	must(cluster.NewEpoch(background, client{world: w}, fmt.Sprint("epoch", w.unique())))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

var discard = slog.New(slog.DiscardHandler)

func (p *process) newBoard() (board *status.Board) {
	board = status.NewBoard(discard, func(key string) {
		note, _ := board.Get(key)
		p.world.checkNote(p, key, note)
		if board == p.board {
			p.renoted = append(p.renoted, key)
		}
	})
	return board
}

func (p *process) connect(k *kind, t *term) *driver.Connected {
	info := k.DriverInfo
	if k.csi {
		info.NodeID = p.nodeID()
	}
	if k.zoned {
		info.Topology = map[string]string{zoneKey: p.zone}
	}
	return &driver.Connected{Info: info, Driver: plugin{world: p.world, machine: p.machine, process: p, kind: k, term: t}}
}

// setDriver starts or stops a CSI driver.
func (m *machine) setDriver(k *kind, running bool) {
	p := m.process
	if m.absent[k.Name] != running {
		return
	}
	m.world.say("%s: driver %s runs: %t", m.name, k.Name, running)
	m.absent[k.Name] = !running
	if p == nil {
		return
	}
	connection := func(t *term) *driver.Connected {
		if !running {
			return nil
		}
		return p.connect(k, t)
	}
	p.node.SetDriver(k.Name, connection(nil))
	if p.term != nil {
		p.term.controller.SetDriver(k.Name, connection(p.term))
	}
}

func (p *process) mayLead() bool { return p.term == nil && !p.cutOff }

func (p *process) lead() {
	w := p.world
	w.terms++
	w.say("%s: leads in term %d", p.name, w.terms)
	t := &term{number: w.terms, process: p, board: p.newBoard()}
	var fencer controller.Fencer
	if w.fences {
		fencer = controller.Fencer{After: fenceAfter, PowerOff: t.powerOff}
	}
	t.controller = controller.New(controller.Config{
		Cluster: clusterName, Node: p.name, Engine: p.engine, Board: t.board, Elected: !w.sole(), Fencer: fencer,
		Store: client{world: w, process: p, term: t}, Records: recordFiles{p.machine},
		Remote: func(node, name string) driver.Driver {
			there := w.machine(node)
			return records.Keep(name, plugin{world: w, machine: there, process: p, kind: w.backend.kind(name), term: t}, recordFiles{there})
		},
		Resign: func(cause error) {
			w.say("%s: resigns: %v", p.name, cause)
			w.postpone(deferred{what: "a resignation", process: p, do: t.resign})
		},
	})
	for _, k := range w.backend.kinds {
		if !p.absent[k.Name] {
			t.controller.SetDriver(k.Name, p.connect(k, t))
		}
	}
	if w.embeds {
		p.openEmbedded()
	} else {
		t.watch = w.store.follow(p, p.name+"'s controller", "", func(batch store.Batch) { t.controller.Hear(w.doctor(batch)) })
	}
	p.term = t
	w.store.leader = t
	w.announcePresence()
}

// resign ends a sole host's process, which its supervisor starts again.
func (t *term) resign() {
	if m := t.process.machine; m.world.sole() {
		m.restart()
	} else {
		t.end()
	}
}

func (m *machine) restart() {
	m.crash()
	m.start()
}

func (t *term) end() {
	s := t.process.world.store
	t.controller.Stop()
	s.watches = without(s.watches, t.watch)
	if s.leader == t {
		s.leader = nil
		t.deposed = t.process.world.now
	}
	if t.process.term == t {
		t.process.term = nil
	}
}

// depose lets the leader's lease run out. It finds out later.
func (w *world) depose() {
	if t := w.store.leader; t != nil {
		w.say("%s: is deposed", t.process.name)
		w.store.leader = nil
		t.deposed = w.now
		w.postpone(deferred{what: lostLease, process: t.process, do: t.end})
	}
}

const lostLease = "a deposed leader finds out"

// crash is SIGKILL.
func (m *machine) crash() {
	w, p := m.world, m.process
	if p == nil {
		return
	}
	w.say("%s: belay is killed", m.name)
	m.process = nil
	p.dead = true
	for _, t := range slices.Clone(w.tasks) {
		if t.process == p {
			w.tasks = without(w.tasks, t)
			w.kill(t)
		}
	}
	w.store.watches = without(w.store.watches, p.watch)
	if p.term != nil {
		p.term.end()
	}
	if e := w.store.embedded; e != nil {
		e.crash()
	}
	// The embedded store's commits end with its process.
	w.drop(func(d *deferred) bool { return d.process == p || w.sole() && d.what == lateCommit })
	w.announcePresence()
}

// stop is a clean end, which saves the results that were waiting in memory.
func (m *machine) stop() {
	if p := m.process; p != nil {
		var unsynced error
		if e := m.world.store.embedded; e != nil {
			_, unsynced = e.commit(background, store.Txn{}) // the results may rest on commits that are not yet synced
		}
		m.crash()
		if unsynced == nil {
			_ = p.node.Flush().Run(background) // the daemon, too, goes on if there is no room
		}
		if !m.world.sole() && !m.cutOff {
			_ = cluster.Stop(background, client{world: m.world}, m.name) // refused for a forgotten node
		}
	}
}

func (w *world) drop(test func(*deferred) bool) { w.later = slices.DeleteFunc(w.later, test) }

// powerOff ends the boot. Devices come back in another order, and in a cut,
// what was not synced may be lost: points, their markers, and their removals.
func (m *machine) powerOff(cut bool) {
	w := m.world
	m.crash()
	w.say("%s: is off (power cut: %t)", m.name, cut)
	w.drop(func(d *deferred) bool { return d.machine == m })
	m.off = true
	m.foreign = nil
	m.everCut = m.everCut || cut
	w.random.Shuffle(len(m.devices), func(i, j int) { m.devices[i], m.devices[j] = m.devices[j], m.devices[i] })
	for _, p := range m.points {
		p.mount = nil
		p.subPath = nil
		if p.called == done {
			p.called = begun
		}
		switch {
		case !cut || p.marker == nil:
		case w.oneIn(4):
			p.exists = !p.exists
		case w.oneIn(4):
			p.marker = []byte{}
		}
	}
}

// audit is what the daemon does about once a minute.
func (p *process) audit() {
	p.world.say("%s: audit", p.name)
	p.node.Audit(nil)
	if p.term != nil {
		p.term.controller.Audit()
	}
	var points []layout.Point
	for _, found := range p.survey() {
		points = append(points, found.Point)
	}
	p.world.postpone(deferred{what: "a sweep", process: p, do: func() { p.node.Sweep(points) }})
}

// logChecker is a log that keeps nothing, and looks for secrets.
type logChecker struct{ world *world }

func (l logChecker) Enabled(context.Context, slog.Level) bool { return true }
func (l logChecker) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l logChecker) WithGroup(string) slog.Handler            { return l }

func (l logChecker) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	record.Attrs(func(attr slog.Attr) bool {
		line += " " + attr.String()
		return true
	})
	l.world.say("    log: %s", line)
	l.world.checkNoSecret("the log", []byte(line))
	return nil
}
