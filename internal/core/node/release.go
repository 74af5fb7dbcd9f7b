package node

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
)

// Release is the operator's word that what no source explains may be torn down.
// The name is a workload's, a volume's, a volume's handle, or a path in a point.
// It returns the volumes whose teardown it has begun.
func (n *Node) Release(namespace, name string) ([]string, error) {
	if reason, _ := n.doubt(); reason != "" {
		return nil, &api.Error{Code: api.CodeUnavailable, Message: "what is still wanted is not known: " + reason}
	}
	at, byPath := pointIn(name)
	workload := api.Ref{Kind: api.KindWorkload, Namespace: namespace, Name: name}
	next := map[string]*record{}
	var wanted *use
	for _, id := range n.ids() {
		v := n.volumes[id]
		r := &record{Boot: n.config.Boot}
		if v.record != nil {
			r = v.record.clone()
		}
		whole := byPath && at == layout.Point{Volume: id} ||
			r.identified() && (name == r.Source.Name || name == r.Source.Handle)
		chosen := func(t target) bool {
			return whole || t.Workload == workload || byPath && at == layout.Point{Volume: id, Target: t.ID}
		}
		for _, point := range v.orphans {
			if point.Target == "" && whole {
				r.Stages, r.Stage = true, uncertain
			} else if chosen(target{ID: point.Target}) {
				r.ensure(point.Target).Phase = undoing
			}
		}
		released, spared := release(n.desired(id, v), r, whole, chosen)
		if wanted = cmp.Or(wanted, spared); released {
			next[id] = r
		}
	}
	if len(next) == 0 && wanted != nil {
		return nil, &api.Error{Code: api.CodeConflict, Ref: wanted.workload,
			Message: fmt.Sprintf("volume %s is still wanted; delete the workload to release it", wanted.Name)}
	}
	if len(next) == 0 {
		return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf(
			"nothing is set up under the name or path %q; belay get workloads shows what no source explains", name)}
	}
	for _, id := range sortedKeys(next) {
		n.setIntent(id, n.volumes[id], next[id])
		n.work.Reset(id)
	}
	return sortedKeys(next), nil
}

// release gives up the chosen targets, except those that are wanted.
func release(d desired, r *record, whole bool, chosen func(target) bool) (released bool, wanted *use) {
	for i := range r.Targets {
		t := &r.Targets[i]
		u := d.use(t.ID)
		switch {
		case !chosen(*t):
		case u != nil && !u.release && (t.UID == "" || t.UID == u.uid) && !t.Final:
			wanted = u
		default:
			t.giveUp()
			released = true
		}
	}
	if whole && len(r.Targets) == 0 && r.Stage != absent {
		r.Stage, released = undoing, true
	}
	return released, wanted
}

// Releasing says what the teardown that Release began for a volume waits for,
// and whether it is still going on.
func (n *Node) Releasing(id string) (reason string, busy bool) {
	v := n.volumes[id]
	if v == nil {
		return "", false
	}
	p := n.reporter(id, v, n.situation(id, v))
	switch r := v.record; {
	case r == nil:
		return p.failure(step{kind: api.StepRelease}), p.held() && p.firstWanted() == nil
	case r.Stage == undoing || r.has(func(t target) bool { return t.Final }):
		return p.teardownOf(nil).reason, true
	default:
		return "", false
	}
}

// pointIn finds a point by its hashed name, so the root may be spelled any way.
func pointIn(path string) (layout.Point, bool) {
	for more := true; more; _, path, more = strings.Cut(path, "/") {
		if point, ok := layout.ParsePoint(path); ok {
			return point, true
		}
	}
	return layout.Point{}, false
}
