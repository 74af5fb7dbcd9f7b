package node

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// report says how far one workload's use of a volume has come.
type report struct {
	model.VolumeNote
	workload api.Ref
	uid      string
	// release and keep are the assignment's marks as the report saw them.
	release, keep bool
}

// reporter describes one volume to the workloads that use it.
type reporter struct {
	situation
	record *record
	id     string
	root   string
	// failure returns the error that a step last met, if it has not succeeded since.
	failure func(step) string
}

func (n *Node) reporter(id string, v *volume, s situation) reporter {
	journalErr := n.chores.Failure(choreJournal, choreJournal)
	return reporter{s, v.record, id, n.config.Root, func(step step) string {
		if err := n.work.Failure(id, step.String()); err != nil {
			return err.Error()
		}
		if journalErr != nil && !s.durable {
			return journalErr.Error()
		}
		return ""
	}}
}

func (n *Node) setReports(id string, v *volume, s situation) {
	reports := n.reporter(id, v, s).reports()
	old := map[api.Ref][]report{}
	for _, r := range v.reports {
		old[r.workload] = append(old[r.workload], r)
	}
	next := map[api.Ref][]report{}
	for _, r := range reports {
		next[r.workload] = append(next[r.workload], r)
	}
	for _, r := range slices.Concat(v.reports, reports) {
		if reflect.DeepEqual(old[r.workload], next[r.workload]) {
			continue
		}
		if n.volumesOf[r.workload] == nil {
			n.volumesOf[r.workload] = map[string]bool{}
		}
		if n.volumesOf[r.workload][id] = true; next[r.workload] == nil {
			delete(n.volumesOf[r.workload], id)
		}
		n.markWorkload(r.workload)
	}
	v.reports = reports
	n.announce(id, v)
}

// reports has one entry for each use, and one for each target that none explains.
func (p reporter) reports() []report {
	var reports []report
	add := func(workload api.Ref, uid, name string, t *target, w wait) {
		r := report{workload: workload, uid: uid}
		r.ID, r.Name, r.Step, r.Reason = p.id, name, w.step, w.reason
		if t != nil {
			r.NeedsRestart = t.NeedsRestart
		}
		if w.step == api.StepReady {
			p.locate(&r, t)
		}
		reports = append(reports, r)
	}
	for i := range p.uses {
		u := &p.uses[i]
		t := p.record.target(u.target)
		switch {
		case t != nil && t.UID == u.uid && u.release && u.Keep && !t.Final:
			add(u.workload, u.uid, u.Name, nil, p.ofKept(t))
		case t != nil && t.UID == u.uid:
			add(u.workload, u.uid, u.Name, t, p.ofTarget(t))
		default:
			add(u.workload, u.uid, u.Name, nil, p.ofUse(u, t))
		}
		reports[i].release, reports[i].keep = u.release, u.Keep
	}
	for i := 0; p.record != nil && i < len(p.record.Targets); i++ {
		t := &p.record.Targets[i]
		if u := p.use(t.ID); t.UID != "" && (u == nil || u.uid != t.UID) {
			add(t.Workload, t.UID, t.Use.Name, t, p.ofTarget(t))
		}
	}
	return reports
}

func (p reporter) locate(r *report, t *target) {
	point := layout.Point{Volume: p.id, Target: t.ID}
	r.Path, r.Content = point.Mount(p.root), t.Content
	for _, subPath := range t.Use.SubPaths {
		if r.SubPaths == nil {
			r.SubPaths = map[string]string{}
		}
		r.SubPaths[subPath] = point.SubPath(p.root, subPath)
	}
}

// ofUse describes a use that has no target of its own; t is what is in its place.
func (p reporter) ofUse(u *use, t *target) wait {
	r := p.record
	switch {
	case r != nil && !r.identified() && (t != nil || !u.release):
		return wait{api.StepStage, notConnected(u.Source.Driver)}
	case u.release && r == nil && p.held() && p.firstWanted() == nil:
		return wait{api.StepRelease, cmp.Or(p.sweeping(), p.failure(step{kind: api.StepRelease}))}
	case u.release && r != nil && len(r.Targets) == 0 && r.Stage == undoing:
		return p.teardown(step{kind: api.StepUnstage})
	case u.release && (p.dropping || r == nil && !p.durable):
		return wait{api.StepRelease, p.failure(step{kind: api.StepRelease})}
	case u.release:
		return wait{step: api.StepReleased}
	case r != nil && (r.Stage == undoing || t != nil && t.Final):
		return wait{api.StepStage, explain("an earlier teardown of the volume must finish first", p.teardownOf(t).reason)}
	case r != nil && clash(r, u) != "":
		return wait{api.StepStage, clash(r, u)}
	default:
		return cmp.Or(p.blocked(), wait{step: api.StepStage})
	}
}

func (p reporter) ofKept(t *target) wait {
	if t.Phase == undoing || t.parks() || !p.durable {
		return p.teardown(step{api.StepUnpublish, t.ID})
	}
	return wait{step: api.StepReleased}
}

func (p reporter) ofTarget(t *target) wait {
	publish := step{api.StepPublish, t.ID}
	switch {
	case t.Final:
		return p.teardownOf(t)
	case p.known() && !p.wants(*t):
		return wait{api.StepUnknown, "the store does not mention it, so it is left as it is"}
	case t.Phase == confirmed && (t.health == Hung || t.health == Displaced):
		return wait{api.StepUnknown, t.detail}
	case t.Phase == confirmed && !t.faulty():
		return wait{api.StepReady, cmp.Or(t.detail, p.failure(publish))}
	case p.blocked() != wait{}:
		return p.blocked()
	case t.Phase == undoing || p.record.Stage == undoing:
		w := p.teardownOf(t)
		if w.reason == "" && p.failure(publish) != "" {
			return wait{api.StepPublish, p.failure(publish)}
		}
		return wait{w.step, explain("setting the volume up again", cmp.Or(w.reason, t.detail))}
	case t.Use.Files != nil && p.use(t.ID) == nil:
		return wait{api.StepPublish, p.doubt}
	case p.record.Stage != confirmed && p.failure(step{kind: api.StepStage}) != "":
		return wait{api.StepStage, p.failure(step{kind: api.StepStage})}
	case p.record.Stage != confirmed && p.record.Stages && p.failure(publish) == "":
		return wait{step: api.StepStage}
	default:
		return wait{api.StepPublish, p.failure(publish)}
	}
}

func (p reporter) blocked() wait {
	w := p.obstacle(p.record)
	if w == (wait{step: api.StepHold}) {
		w.reason = p.failure(step{kind: api.StepHold})
	}
	return w
}

func (p reporter) teardownOf(t *target) wait {
	r := p.record
	if t == nil || t.Phase != undoing {
		// The volume waits for whichever of its targets is last.
		if i := slices.IndexFunc(r.Targets, func(t target) bool { return t.Phase == undoing }); i >= 0 {
			return wait{api.StepUnstage, p.teardown(step{api.StepUnpublish, r.Targets[i].ID}).reason}
		}
	}
	switch {
	case t != nil && t.Phase == undoing:
		return p.teardown(step{api.StepUnpublish, t.ID})
	case r.has(func(t target) bool { return t.Phase.up() }):
		return wait{api.StepUnstage, "the volume has another mount, which nothing explains; see belay get workloads"}
	case r.Stage == undoing:
		return p.teardown(step{kind: api.StepUnstage})
	default:
		return wait{api.StepRelease, cmp.Or(p.doubt, p.failure(step{kind: api.StepHold}))}
	}
}

func (p reporter) teardown(s step) wait {
	switch {
	case p.frozen:
		return wait{s.kind, p.doubt}
	case p.driver == nil && p.record.identified() && !p.forgotten():
		return wait{s.kind, notConnected(p.record.Source.Driver) + p.forgetting()}
	default:
		return wait{s.kind, cmp.Or(p.failure(s), p.sweeping())}
	}
}

// forgetting names the way out of a release whose driver never returns.
func (p reporter) forgetting() string {
	i := slices.IndexFunc(p.uses, func(u use) bool { return u.release })
	if i < 0 {
		return ""
	}
	named := cmp.Or(p.uses[i].Source.Claim, p.uses[i].workload)
	return " or, if it is gone for good, run " + model.VolumeCommand("forget", named.Name, named.Namespace)
}

func (p reporter) sweeping() string {
	for _, point := range p.orphans {
		if failure := p.failure(step{stepSweep, point.Target}); failure != "" {
			return failure
		}
	}
	return ""
}

func explain(what, why string) string {
	if why == "" {
		return what
	}
	return what + ": " + why
}

// announce logs each of a volume's problems once.
func (n *Node) announce(id string, v *volume) {
	problems := n.problems(id, v)
	for _, problem := range problems {
		if !slices.Contains(v.announced, problem) {
			n.config.Log.Warn(problem)
		}
	}
	v.announced = problems
}

// problems lists what is wrong with a volume and shows in no workload's status.
func (n *Node) problems(id string, v *volume) []string {
	var problems []string
	unexplained := func(point layout.Point, why string) {
		path := point.Mount(n.config.Root)
		problems = append(problems, fmt.Sprintf("%s: %s; it counts as in use until you run: belay volume release %s", path, why, path))
	}
	for _, point := range v.orphans {
		if err := n.work.Failure(id, step{stepSweep, point.Target}.String()); err != nil {
			unexplained(point, "no record explains it, and it cannot be removed: "+err.Error())
		}
	}
	r, d := v.record, n.desired(id, v)
	if r == nil || !d.known() {
		return problems
	}
	if len(r.Targets) == 0 && len(d.uses) == 0 && r.Stage.up() {
		unexplained(layout.Point{Volume: id}, "no workload explains this staged volume")
	}
	for _, t := range r.Targets {
		// The workload's own status shows it, unless there is none or it is another's.
		hidden := t.UID == "" || n.assignments[t.Workload] != nil
		if !t.Final && hidden && d.use(t.ID) == nil {
			unexplained(layout.Point{Volume: id, Target: t.ID}, "no workload explains this mount")
		}
	}
	return problems
}

// Warnings says what is wrong with the node as a whole.
func (n *Node) Warnings() []string {
	warnings := slices.Clone(n.news)
	if reason, _ := n.doubt(); reason != "" {
		warnings = append(warnings, reason)
	}
	if err := n.chores.Failure(choreList, choreList); err != nil {
		warnings = append(warnings, "the data in this node's pool cannot be listed: "+err.Error())
	}
	var problems []string
	for _, v := range n.volumes {
		problems = append(problems, v.announced...)
	}
	slices.Sort(problems)
	return append(warnings, problems...)
}
