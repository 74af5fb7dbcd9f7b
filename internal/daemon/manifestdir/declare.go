package manifestdir

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/manifest"
)

// declaration is what one file says.
type declaration struct {
	file
	path string
	// owner is the file as the store names it.
	owner string
	// set is nil if the file cannot be read.
	set *manifest.Set
	// objects is the part of set that is applied in this file's name.
	objects api.Objects
	// err is why the file keeps what it last declared.
	err error
}

func (s *Source) owner(name string) string {
	return s.config.Node + ":" + filepath.Join(s.config.Dir, name)
}

func (s *Source) parse(f file) *declaration {
	d := &declaration{file: f, path: filepath.Join(s.config.Dir, f.Name), owner: s.owner(f.Name)}
	if f.Problem != "" {
		d.err = fmt.Errorf("%s cannot be read: %s", d.path, f.Problem)
		return d
	}
	set, err := manifest.Parse(d.path, f.Data, "")
	d.err = err
	if err != nil {
		return d
	}
	d.set = set
	for i := range set.Objects.Workloads {
		workload := &set.Objects.Workloads[i]
		workload.Spec.Node = cmp.Or(workload.Spec.Node, s.config.Node)
		if workload.Spec.Node != s.config.Node {
			d.err = set.Locate(&api.Error{
				Code: api.CodeInvalid, Ref: workload.Ref(api.KindWorkload), Field: "spec.nodeName",
				Message: "a watched file's workloads are on its own node, " + s.config.Node + "; leave it out, or use `belay apply`",
			})
		}
	}
	return d
}

// uid is the same in every store, so that another one adopts the workload's
// mounts. It has the form of a Kubernetes UID, which drivers may be given.
func uid(workload api.Workload) string {
	spec, _ := json.Marshal(workload.Spec) // it has only plain fields
	parts := []string{workload.Spec.Node, workload.Namespace, workload.Name, string(spec)}
	h := layout.Hash(parts...) + layout.Hash(append(parts, "")...)
	return h[:8] + "-" + h[8:12] + "-8" + h[13:16] + "-8" + h[17:20] + "-" + h[20:32]
}

// assign gives each declared object to one file: the one that has it, if that
// may still declare it, and otherwise the first.
func (p *pass) assign() {
	for _, d := range p.files {
		if d.set == nil {
			continue
		}
		for _, ref := range d.set.Objects.Refs() {
			p.declared[ref] = append(p.declared[ref], d)
		}
	}
	var all api.Objects
	for _, d := range p.files {
		if d.err == nil {
			d.objects = d.set.Objects.Pick(func(ref api.Ref) bool { return p.isFor(d, ref) })
			all.Add(d.objects)
		}
	}
	if p.config.Filter != nil {
		all = p.config.Filter(all)
	}
	for _, ref := range all.Refs() {
		p.included[ref] = true
	}
}

func (p *pass) isFor(d *declaration, ref api.Ref) bool {
	rivals := p.declared[ref]
	winner := p.byOwner[p.owners[ref]]
	if winner != nil && winner.err != nil {
		return false
	}
	if !slices.Contains(rivals, winner) {
		winner = rivals[slices.IndexFunc(rivals, func(rival *declaration) bool { return rival.err == nil })]
	}
	only := func(other api.Ref) bool { return other == ref }
	if winner != d && !reflect.DeepEqual(winner.set.Objects.Pick(only), d.set.Objects.Pick(only)) {
		p.problem("%s: %s is declared differently in %s, which is followed; remove or rename one", d.path, ref, winner.path)
	}
	return winner == d
}
