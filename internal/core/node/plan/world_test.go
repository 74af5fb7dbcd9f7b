package plan_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

const nodeName = "host1"

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world keeps the planner's inputs between the commands of a scenario.
type world struct {
	t      *testing.T
	source model.Source

	store       plan.StoreState
	storeID     string
	node        model.Node
	attachment  *model.Attachment
	assignments map[string]*model.Assignment

	observed plan.Observed
	record   *plan.Record
	// journal is the record on disk, and markers has each directory on disk.
	journal []byte
	markers map[string][]byte

	decision plan.Decision
	// step is in flight, and outcome is what is known of it so far.
	step    plan.Step
	outcome plan.Outcome
	// writing is what a hold or a release in flight is to store.
	writing model.Attachment
	said    []string
}

func newWorld(t *testing.T) *world {
	w := &world{
		t: t, store: plan.Current, storeID: "first", node: model.Node{Boot: "boot"},
		assignments: map[string]*model.Assignment{}, markers: map[string][]byte{},
		observed: plan.Observed{Root: "/belay", Boot: "boot", Journal: plan.Saved, Failures: map[string]string{}},
	}
	w.source.Name, w.source.Driver, w.source.Handle, w.source.Access = "pv", "csi", "handle", api.ReadWriteOnce
	w.run("driver", nil)
	return w
}

// args are the words after a command. Each is a name, a flag or a key=value.
type args []string

func (a args) has(flag string) bool { return slices.Contains(a, flag) }

func (a args) get(key string) string {
	for _, word := range a {
		if value, ok := strings.CutPrefix(word, key+"="); ok {
			return value
		}
	}
	return ""
}

func (w *world) run(command string, a args) {
	switch command {
	case "volume": // DRIVER [inline] [memory] [block] [once-pod]: the default is a CSI driver's
		w.setVolume(a)
	case "driver": // [gone] [id=NODE]: the driver connects, or goes
		w.observed.Driver = &model.DriverInfo{NodeID: cmp.Or(a.get("id"), "vm1"), Stages: !w.source.Traits().Borrowed}
		if a.has("gone") {
			w.observed.Driver = nil
		}
	case "assign": // WORKLOAD [uid=] [edition=] [read-only] [label=] [subpath=] [files=REVISION] [size=] [republish]
		w.assign(a[0], a)
	case "given": // as assign, and then whatever else makes the workload ready
		w.assign(a[0], a)
		if !w.source.Traits().NodeLocal {
			w.run("attach", nil)
		}
		w.settle()
	case "grow": // SIZE: the controller has grown the volume, and tells its workloads' node
		for _, assignment := range w.assignments {
			assignment.Uses[0].Size, _ = strconv.ParseInt(a[0], 10, 64)
		}
	case "release": // WORKLOAD [keep] [forgotten]: the controller marks the assignment
		assignment := w.assignments[a[0]]
		assignment.Release = true
		assignment.Uses[0].Keep, assignment.Uses[0].Forgotten = a.has("keep"), a.has("forgotten")
	case "leave": // WORKLOAD: the controller marks the use alone
		w.assignments[a[0]].Uses[0].Leaving = true
	case "attach": // [id=NODE]: the controller attaches, or confirms the attachment
		held := w.attachment != nil && w.attachment.Held
		w.attachment = &model.Attachment{
			Node: nodeName, Source: w.source, NodeID: cmp.Or(a.get("id"), "vm1"), Phase: model.Attached,
			Boot: w.node.Boot, Epoch: w.node.Epoch, Held: held,
		}
	case "attachment": // shows the attachment that the store has
		a := w.attachment
		w.say("%s is %s on %s (%s) in term %d, %s", a.Source.Handle, a.Phase, a.Node, a.NodeID, a.Term, cmp.Or(when(a.Held, "held"), "not held"))
	case "store": // unreachable|unreadable|older|current|replaced|new-epoch
		w.setStore(a[0])
	case "fence": // a fence is carried out, which ends the assignments and the attachment
		w.node, w.attachment = w.node.Fenced("operator", now), nil
		clear(w.assignments)
	case "save": // the record is written to the journal
		w.save()
	case "begin": // STEP [WORKLOAD]: a planned step starts, after a save if it needs one
		w.begin(a)
	case "end": // [failed] [in-use] [stage-dead] [sees=HEALTH]: the step in flight ends
		w.end(a)
	case "do": // begin and end
		w.begin(a)
		w.end(a)
	case "settle": // every step succeeds, until none is left
		w.say("took: %s", cmp.Or(strings.Join(w.settle(), ", "), "nothing"))
	case "orphan": // WORKLOAD: a target directory is found that no record covers
		w.observed.Orphans = append(w.observed.Orphans, layout.Point{Volume: w.source.ID(), Target: targetOf(a[0])})
	case "probe": // WORKLOAD HEALTH|healthy
		w.probe(a[0], a[1])
	case "audit":
		w.record = w.record.WithRepublish()
	case "restart": // [reboot] [brief] [unmounted] [no-journal] [no-markers] [offline]
		w.restart(a)
	case "volume-release": // NAME: the operator runs `belay volume release`
		w.releaseNamed(a[0])
	default:
		w.t.Fatalf("there is no command %q", command)
	}
}

func (w *world) setVolume(a args) {
	w.source.Driver, w.source.Block = a[0], a.has("block")
	if a.has("inline") {
		w.source.Name = ""
	}
	if a.has("memory") {
		w.source.Attributes = map[string]string{builtin.AttrMemory: "true"}
	}
	if a.has("once-pod") {
		w.source.Access = api.ReadWriteOncePod
	}
	w.run("driver", nil)
}

func (w *world) assign(name string, a args) {
	use := model.Use{Name: "data", Source: w.source}
	use.Label, use.LabelByMount, use.Republish = a.get("label"), true, a.has("republish")
	use.Size, _ = strconv.ParseInt(a.get("size"), 10, 64)
	use.Edition, _ = strconv.ParseInt(a.get("edition"), 10, 64)
	use.ReadOnly = a.has("read-only")
	use.SubPaths = strings.Fields(a.get("subpath"))
	if revision, err := strconv.Atoi(a.get("files")); err == nil {
		use.Files = &model.Files{Revision: model.Revision(revision)}
	}
	workload := api.Ref{Kind: api.KindWorkload, Namespace: "default", Name: name}
	w.assignments[name] = &model.Assignment{Workload: workload, UID: name + a.get("uid"), Uses: []model.Use{use}}
}

func (w *world) setStore(change string) {
	states := map[string]plan.StoreState{"unreachable": plan.Unreachable, "unreadable": plan.Unreadable, "older": plan.Older}
	w.store = plan.Current
	switch state, ok := states[change]; {
	case ok:
		w.store = state
	case change == "replaced":
		w.storeID, w.attachment = "second", nil
		clear(w.assignments)
	case change == "new-epoch": // of a backup from before the attach
		w.node.Epoch, w.attachment = "restored", nil
	case change != "current":
		w.t.Fatalf("the store cannot be %q", change)
	}
}

func targetOf(workload string) string { return layout.TargetID("default", workload, "data") }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (w *world) say(format string, values ...any) {
	w.said = append(w.said, fmt.Sprintf(format, values...))
}

func (w *world) desired() plan.Desired {
	if w.store != plan.Current {
		return plan.Desired{Store: w.store, Reason: "the store is not known"}
	}
	d := plan.Desired{
		Store: plan.Current, Node: &w.node, Attachment: w.attachment,
		Position: plan.Position{Store: w.storeID, Epoch: w.node.Epoch, Term: w.node.Term},
	}
	for name, a := range w.assignments {
		d.Uses = append(d.Uses, plan.Use{Use: a.Uses[0], Target: targetOf(name), Workload: a.Workload, UID: a.UID, Release: a.Releases(a.Uses[0])})
	}
	slices.SortFunc(d.Uses, func(a, b plan.Use) int { return strings.Compare(a.Target, b.Target) })
	return d
}

// decide asks the planner as package node does, and checks that it leaves its input alone.
func (w *world) decide() {
	w.observed.ID = w.source.ID()
	given, before := w.record, model.Encode(w.record)
	if next := plan.Intend(w.desired(), w.record, w.observed); next != w.record {
		w.intend(next, w.observed.Untouched(w.record))
	}
	w.decision = plan.Plan(w.desired(), w.record, w.observed)
	if !bytes.Equal(before, model.Encode(given)) {
		w.t.Fatal("the planner changed the record that it was given")
	}
}

func (w *world) intend(next *plan.Record, untouched bool) {
	o := &w.observed
	withdrawing := o.Journal == plan.Withdrawing || o.Journal == plan.Replacing
	switch {
	case untouched && next != nil && withdrawing:
		o.Journal = plan.Replacing
	case untouched && next != nil:
		o.Journal = plan.New
	case untouched || withdrawing:
		o.Journal = plan.Withdrawing
	default:
		o.Journal = plan.Changed
	}
	w.record, o.Hold = next, plan.HoldUnchecked
	o.Orphans = slices.DeleteFunc(o.Orphans, next.Covers)
}

func (w *world) save() {
	w.journal, w.observed.Journal = nil, plan.Saved
	if w.record != nil {
		w.journal = model.Encode(w.record)
	}
}

func (w *world) begin(a args) {
	step := plan.Step{Kind: plan.Kind(a[0])}
	if step.Kind == plan.Publish || step.Kind == plan.Unpublish || step.Kind == plan.Sweep || step.Kind == plan.Expand {
		step.Target = targetOf(a[1])
	}
	if !slices.Contains(w.decision.Steps, step) {
		w.t.Fatalf("%v is not among the planned steps %v", a, w.decision.Steps)
	}
	w.start(step)
}

func (w *world) start(step plan.Step) {
	if w.decision.SaveFirst {
		w.save()
	}
	w.step, w.outcome = step, plan.Outcome{Began: w.record, Number: w.outcome.Number + 1}
	desired := w.desired()
	w.outcome.Growth = api.Growth{State: api.GrowthRunning, Size: desired.WantedSize()}
	if step.Kind == plan.Hold || step.Kind == plan.Release {
		w.writing = plan.NextAttachment(nodeName, w.desired(), w.record, step)
	}
	if step.Kind == plan.Publish || step.Kind == plan.Stage && w.record.Stages {
		w.markers[step.Target] = w.record.Marker(w.record.Target(step.Target))
	}
	if t := w.record.Target(step.Target); t != nil && t.Use.Files != nil && step.Kind == plan.Publish {
		w.outcome.Content = w.assignments[t.Workload.Name].Uses[0].Files.Revision
	}
}

func (w *world) end(a args) {
	o, seen := w.outcome, plan.Health(a.get("sees"))
	o.Failed, o.Accepted, o.StageDead = a.has("failed") || seen != plan.Healthy, !a.has("failed"), a.has("stage-dead")
	o.Sighting = sighting(seen)
	if a.has("in-use") {
		o.Growth.State = api.GrowthDeferred
	}
	if o.Failed {
		w.observed.Failures[w.step.String()] = cmp.Or(o.Sighting.Detail, "the call failed")
	} else {
		delete(w.observed.Failures, w.step.String())
		w.succeed(w.step)
	}
	w.record = plan.Apply(w.record, w.step, o, now)
}

// succeed makes the changes that a step has outside the record.
func (w *world) succeed(step plan.Step) {
	switch step.Kind {
	case plan.Hold:
		w.attachment = new(w.writing)
		if w.record == nil {
			w.observed.Hold = plan.HoldTaken
		}
	case plan.Release:
		w.attachment = new(w.writing)
	case plan.Sweep, plan.Unpublish, plan.Unstage:
		delete(w.markers, step.Target)
		w.observed.Orphans = slices.DeleteFunc(w.observed.Orphans, func(p layout.Point) bool { return p.Target == step.Target })
	case plan.Stage, plan.Expand, plan.Publish:
	}
}

func (w *world) settle() (taken []string) {
	for range 20 {
		w.decide()
		switch {
		case w.decision.SaveFirst:
			w.save()
			taken = append(taken, "save")
		case len(w.decision.Steps) > 0:
			taken = append(taken, stepName(w.decision.Steps[0]))
			w.start(w.decision.Steps[0])
			w.end(nil)
		default:
			w.save() // results are written once the volume is at rest
			return taken
		}
	}
	w.t.Fatalf("the steps do not end: %v", taken)
	return nil
}

func sighting(health plan.Health) plan.Sighting {
	detail := when(health != plan.Healthy, "the mount is "+string(health))
	return plan.Sighting{Health: health, Detail: detail, Filesystem: plan.Filesystem{Device: 7}}
}

func (w *world) probe(workload, health string) {
	found := sighting(plan.Health(strings.TrimPrefix(health, "healthy")))
	w.record = plan.ApplyProbe(w.record, *w.record.Target(targetOf(workload)), found, now)
}

func (w *world) restart(a args) {
	if a.has("reboot") {
		w.observed.Boot += "+"
		w.node.Boot = w.observed.Boot
	}
	if a.has("offline") {
		w.store = plan.Unreachable
	}
	id, lost := w.source.ID(), a.has("no-journal")
	start := plan.Start{Boot: w.observed.Boot, Found: map[layout.Point]plan.Found{}, Brief: a.has("brief")}
	for target := range w.markers {
		point := layout.Point{Volume: id, Target: target}
		start.Found[point] = plan.Found{Point: point, Mounted: !a.has("reboot") && !a.has("unmounted")}
	}
	w.record, w.observed.Journal, w.observed.Hold, w.observed.Orphans = nil, plan.Saved, plan.HoldUnchecked, nil
	clear(w.observed.Failures)
	if w.journal != nil && !lost {
		record, err := plan.Reload(id, w.journal, start, now)
		if err != nil {
			w.t.Fatal(err)
		}
		w.record = record
	}
	for _, target := range sortedKeys(w.markers) {
		found := start.Found[layout.Point{Volume: id, Target: target}]
		marker, err := plan.ReadMarker([]byte(when(!a.has("no-markers"), string(w.markers[target]))), found.Point, "/belay")
		switch {
		case err != nil:
			w.t.Fatal(err)
		case w.record.Covers(found.Point):
		case plan.NeedsRecord(w.record, found, lost):
			w.intend(plan.Rebuild(w.record, found, marker, w.observed.Boot), false)
		default:
			w.observed.Orphans = append(w.observed.Orphans, found.Point)
		}
	}
	desired := w.desired()
	for _, u := range desired.Uses {
		if plan.MayBePublished(&u, w.record, desired.Held(), w.observed.Orphans, lost) {
			found := plan.Found{Point: layout.Point{Volume: id, Target: u.Target}}
			w.intend(plan.Rebuild(w.record, found, nil, w.observed.Boot), false)
		}
	}
}

func (w *world) releaseNamed(name string) {
	name = strings.ReplaceAll(name, "vol-db", w.source.ID()+"-"+targetOf("db"))
	switch next, wanted := plan.ReleaseNamed(w.desired(), w.record, w.observed, "default", name); {
	case next != nil:
		w.intend(next, false)
	case wanted != nil:
		w.say("refused: %s wants it", wanted.Workload.Name)
	default:
		w.say("refused: nothing has that name")
	}
}
