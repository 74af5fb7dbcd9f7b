package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

var causes = map[string]Cause{"uncertain": Uncertain, "not-found": NotFound, "declined": Declined, "in-use": InUse, "guarded": Guarded, "rejected": Declined}

// obey carries out one command of a scenario.
func (w *world) obey(command string) {
	verb, rest, _ := strings.Cut(w.names.expand(command), " ")
	name, fields, _ := strings.Cut(rest, " ")
	step, detail, _ := strings.Cut(rest, ": ")
	switch verb {
	case "lead":
		config := Config{Cluster: clusterName, Node: "a", Remote: true, FenceAfter: 30 * time.Second}
		w.lead(*patched(w, &config, rest))
	case "connect":
		w.drivers[name] = patched(w, &model.DriverInfo{Name: name, Provisions: true, Attaches: true}, fields)
		w.mark(w.view.SetDriver(name, w.drivers[name]))
	case "disconnect":
		delete(w.drivers, name)
		w.mark(w.view.SetDriver(name, nil))
	case "present":
		w.present = map[string]bool{}
		for node := range strings.FieldsSeq(rest) {
			w.present[node] = true
		}
		w.mark(w.view.SetPresent(w.present))
	case "serving":
		w.serving = true
	case "journal":
		w.journal[layout.VolumeID("csi", name)] = *patched(w, &model.Source{Name: name}, fields)
	case "fail":
		cause, message, _ := strings.Cut(detail, " ")
		if _, known := causes[cause]; !known {
			w.must(fmt.Errorf("there is no cause %q", cause))
		}
		w.answers[step] = Outcome{Failure: &Failure{Cause: causes[cause], Message: message, Final: cause == "rejected"}}
	case "answer":
		w.answers[step] = *patched(w, &Outcome{}, detail)
	case "wait":
		w.wait(name)
	case "fence":
		w.commit(Writes{model.NodeKey(name): model.Encode(w.view.nodeNamed(name).Fenced("the operator", w.now))})
	case "delete":
		w.obey(rest + " deleted: " + w.now.Format(time.RFC3339))
	case "lose":
		w.commit(Writes{w.keyOf(name, fields): nil})
	case "cluster":
		w.edit(verb, "", rest)
	default:
		w.edit(verb, name, fields)
	}
}

// wait ends every backoff. A minute or more brings an audit too.
func (w *world) wait(text string) {
	duration, err := time.ParseDuration(text)
	w.must(err)
	w.now = w.now.Add(duration)
	w.mark(Replan{Retry: slices.Sorted(maps.Keys(w.backingOff))})
	for _, key := range slices.Sorted(maps.Keys(w.timers)) {
		if !w.timers[key].After(w.now) {
			delete(w.timers, key)
			w.mark(Replan{Keys: []string{key}})
		}
	}
	if duration >= time.Minute {
		w.mark(w.view.Audit())
	}
}

func (w *world) keyOf(kind, name string) string {
	name, node, _ := strings.Cut(name, "@")
	switch api.Kind(kind) {
	case model.KindCluster:
		return model.ClusterKey
	case api.KindNode:
		return model.NodeKey(name)
	case kindMember:
		return model.MemberKey(name)
	case model.KindAssignment:
		return model.AssignmentKey(node, api.Ref{Namespace: api.DefaultNamespace, Name: name})
	case api.KindAttachment:
		return model.AttachmentKey(node, layout.VolumeID("csi", name))
	default:
		return model.Key(api.Ref{Kind: api.Kind(kind), Namespace: api.DefaultNamespace, Name: name})
	}
}

// edit sets fields of an object, which is first made with the defaults if it is absent.
func (w *world) edit(kind, name, fields string) {
	key := w.keyOf(kind, name)
	meta := api.Meta{Name: name, UID: "1", Created: w.now}
	if api.Kind(kind).Namespaced() {
		meta.Namespace = api.DefaultNamespace
	}
	modes := []api.AccessMode{api.ReadWriteOnce}
	switch api.Kind(kind) {
	case model.KindCluster:
		put(w, key, model.Cluster{Format: model.Format, Name: clusterName}, fields)
	case api.KindNode:
		drivers := map[string]model.DriverInfo{"csi": {NodeID: "machine-" + name}}
		put(w, key, model.Node{Meta: meta, Root: "root-" + name, Boot: "1", Drivers: drivers}, fields)
	case kindMember:
		put(w, key, model.Member{Format: model.Format, Root: "root-" + name}, fields)
	case api.KindClass:
		put(w, key, api.Class{Meta: meta}, fields)
	case api.KindDriver:
		put(w, key, api.Driver{Meta: meta}, fields)
	case api.KindSecret, api.KindConfigMap:
		put(w, key, api.Data{Meta: meta}, fields)
	case api.KindClaim:
		put(w, key, model.Claim{Meta: meta, Node: "a", Spec: api.ClaimSpec{AccessModes: modes}}, fields)
	case api.KindVolume:
		put(w, key, model.Volume{Meta: meta, Spec: api.VolumeSpec{AccessModes: modes, CSI: &api.CSI{Driver: "csi", Handle: name}}}, fields)
	case api.KindWorkload:
		put(w, key, api.Workload{Meta: meta}, fields)
	case model.KindAssignment:
		put(w, key, model.Assignment{}, fields)
	case api.KindAttachment:
		volume, node, _ := strings.Cut(name, "@")
		source := model.Source{Name: volume, DriverVolume: model.DriverVolume{Driver: "csi", Handle: volume, Access: api.ReadWriteOnce}}
		put(w, key, model.Attachment{Node: node, Source: source, NodeID: "machine-" + node, Phase: model.Attached}, fields)
	default:
		w.must(fmt.Errorf("there is no command %q", kind))
	}
}

func put[T any](w *world, key string, defaults T, fields string) {
	object, err := model.Decode[T](key, w.store[key].Value)
	w.must(err)
	w.commit(Writes{key: model.Encode(patched(w, cmp.Or(object, &defaults), fields))})
}

// patched sets the fields that are given in YAML, and fails on one that the object lacks.
func patched[T any](w *world, object *T, fields string) *T {
	w.must(yaml.UnmarshalStrict([]byte("{"+fields+"}"), object))
	return object
}
