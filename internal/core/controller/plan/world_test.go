package plan

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world stands in for the store, the engine and the drivers. It takes one step at a
// time; the simulator is what tries steps that overlap, and crashes between them.
type world struct {
	t     *testing.T
	title string
	now   time.Time
	view  *View

	store    map[string]Entry
	revision model.Revision
	drivers  map[string]*model.DriverInfo
	present  map[string]bool
	serving  bool
	journal  map[string]model.Source
	// answers has, by step name, the outcomes that are not plain success.
	answers map[string]Outcome

	marked     []string
	backingOff map[string][]string
	timers     map[string]time.Time
	// statuses has each object's note as text.
	statuses map[string]string
	names    names
	out      strings.Builder
}

func newWorld(t *testing.T, title string) *world {
	w := &world{
		t: t, title: title, now: start, store: map[string]Entry{}, drivers: map[string]*model.DriverInfo{},
		journal: map[string]model.Source{}, answers: map[string]Outcome{}, statuses: map[string]string{}, names: names{},
	}
	for _, command := range []string{"lead", "cluster", "node a", "node b", "connect csi", "connect dir attaches: false", "class fast spec: {driver: csi}"} {
		w.run(command)
	}
	return w
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Fatalf("%s: %v", w.title, err)
	}
}

// run carries a command out, lets the planner come to rest, and returns the transcript.
func (w *world) run(command string) string {
	w.out.Reset()
	before := maps.Clone(w.statuses)
	w.obey(command)
	for plans := 0; len(w.marked) > 0; plans++ {
		if plans > 1000 {
			w.t.Fatalf("%s: after %q the planner does not come to rest:\n%.2000s", w.title, command, &w.out)
		}
		key := w.marked[0]
		w.marked = w.marked[1:]
		w.advance(key)
	}
	w.checkNothingWasMissed(command)
	for _, key := range slices.Sorted(maps.Keys(w.statuses)) {
		if status := w.statuses[key]; status != before[key] {
			w.print("%s is %s", title(key), cmp.Or(status, "no longer waiting"))
		}
	}
	if w.out.Len() == 0 {
		w.print("nothing happens")
	}
	return w.names.shorten(w.out.String())
}

func (w *world) print(format string, args ...any) { fmt.Fprintf(&w.out, indent+format+"\n", args...) }

func (w *world) mark(replan Replan) {
	for _, key := range replan.Retry {
		delete(w.backingOff, key)
	}
	for _, key := range slices.Concat(replan.Keys, replan.Retry) {
		if !slices.Contains(w.marked, key) {
			w.marked = append(w.marked, key)
		}
	}
}

// lead starts a new controller on node a.
func (w *world) lead(config Config) {
	w.view, w.backingOff, w.timers = NewView(config), map[string][]string{}, map[string]time.Time{}
	for _, entry := range w.store {
		w.must(w.view.Load(entry))
	}
	for name, info := range w.drivers {
		w.mark(w.view.SetDriver(name, info))
	}
	w.mark(w.view.Wake(w.view.Start()))
}

func (w *world) commit(writes Writes) {
	w.revision++
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(writes)) {
		entry := Entry{Key: key, Value: writes[key], Revision: w.revision}
		entries = append(entries, entry)
		w.store[key] = entry
		w.names.learn(entry)
		if entry.Value == nil {
			delete(w.store, key)
		}
		if entry.Value == nil && KeyOf(key) == key {
			delete(w.statuses, key)
		}
	}
	replan, err := w.view.Update(entries)
	w.must(err)
	w.mark(replan)
}

func (w *world) plan(key string) Decision {
	facts := Facts{Now: w.now, Serving: w.serving, Journal: map[string]model.Source{}}
	for _, id := range w.view.FreeVolumes(key) {
		facts.Journal[id] = w.journal[id]
	}
	return w.view.Plan(key, facts)
}

// due returns the first of a decision's steps that is not backing off.
func (w *world) due(d Decision) (Step, bool) {
	for _, step := range d.Steps {
		if !slices.Contains(w.backingOff[d.key], step.Name) {
			return step, true
		}
	}
	return Step{}, false
}

// advance plans a key, and takes one step.
func (w *world) advance(key string) {
	before := fingerprint(reflect.ValueOf(w.view))
	d := w.plan(key)
	if fingerprint(reflect.ValueOf(w.view)) != before {
		w.t.Errorf("%s: planning %s changed the view", w.title, key)
	}
	w.view.Remember(d, false)
	w.mark(Replan{Keys: d.Others})
	for _, gone := range d.Gone {
		delete(w.statuses, gone)
	}
	for _, note := range d.Notes {
		w.statuses[note.Key] = describeNote(note)
	}
	if !d.Again.IsZero() {
		w.timers[key] = d.Again
	}
	if len(d.Steps) == 0 {
		delete(w.backingOff, key)
	}
	if step, ok := w.due(d); ok {
		w.take(step)
	}
}

func (w *world) take(step Step) {
	outcome := w.answer(step)
	effect := Apply(step, outcome)
	w.print("%s: %s", title(step.key), describeStep(step, outcome))
	for _, key := range slices.Sorted(maps.Keys(effect.Writes)) {
		if _, planned := step.Writes[key]; !planned && !slices.Contains(step.Reads, key) {
			w.t.Errorf("%s: step %s writes %s without comparing it first", w.title, step.Name, key)
		}
		w.print(indent+"%s", describeWrite(key, w.store[key].Value, effect.Writes[key]))
	}
	if effect.Failure == nil {
		w.commit(effect.Writes)
	} else {
		w.backingOff[step.key] = append(w.backingOff[step.key], step.Name)
	}
	w.mark(w.view.Learn(effect))
	w.mark(Replan{Keys: []string{step.key}})
}

func (w *world) answer(step Step) Outcome {
	outcome := w.answers[step.Name]
	if step.Kind == Create {
		outcome.Created.Handle = step.Call.Volume.Name
	}
	return outcome
}

// checkNothingWasMissed plans every key once more. A new step or status means that
// an event did not reach a plan which depends on it.
func (w *world) checkNothingWasMissed(command string) {
	keys := append(slices.Collect(maps.Keys(w.store)), fenceKey)
	for _, key := range slices.AppendSeq(keys, maps.Keys(w.statuses)) {
		d := w.plan(KeyOf(key))
		if step, ok := w.due(d); ok {
			w.t.Errorf("%s: after %q, %s was not planned again, and has step %s", w.title, command, key, step.Name)
		}
		for _, note := range d.Notes {
			if status := describeNote(note); status != w.statuses[note.Key] {
				w.t.Errorf("%s: after %q, %s was not planned again: it is %q, not %q", w.title, command, key, status, w.statuses[note.Key])
			}
		}
	}
}

// fingerprint sums up all that can be reached from a value.
func fingerprint(v reflect.Value) (sum uint64) {
	const prime = 1099511628211
	v = reflect.Indirect(v)
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			// The graph that each table refers to is the view's own, which is counted once.
			if field := v.Field(i); field.Type() != graphType || v.Type().Field(i).Anonymous {
				sum = sum*prime + fingerprint(field)
			}
		}
	case kind == reflect.Slice:
		for i := range v.Len() {
			sum = sum*prime + fingerprint(v.Index(i))
		}
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			sum += maphash.Comparable(seed, [2]uint64{fingerprint(key), fingerprint(value)})
		}
	case kind == reflect.String:
		sum = maphash.String(seed, v.String())
	case kind == reflect.Bool:
		sum = maphash.Comparable(seed, v.Bool())
	case v.CanInt():
		sum = uint64(v.Int())
	case v.CanUint():
		sum = v.Uint()
	}
	return sum
}

var (
	seed      = maphash.MakeSeed()
	graphType = reflect.TypeFor[graph]()
)
