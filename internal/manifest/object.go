package manifest

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const (
	coreVersion    = "v1"
	storageVersion = "storage.k8s.io/v1"
	commonFields   = "apiVersion kind metadata "
)

type header struct{ apiVersion, kind string }

// translator reads one Kubernetes kind into a set of one object.
type translator struct {
	header
	as        api.Kind
	translate func(value, api.Meta) api.Objects
}

var translators = []translator{
	{header{coreVersion, "Pod"}, api.KindWorkload, readPod},
	{header{coreVersion, "PersistentVolumeClaim"}, api.KindClaim, readClaim},
	{header{coreVersion, "PersistentVolume"}, api.KindVolume, readVolume},
	{header{coreVersion, "Secret"}, api.KindSecret, readSecret},
	{header{coreVersion, "ConfigMap"}, api.KindConfigMap, readConfigMap},
	{header{storageVersion, "StorageClass"}, api.KindClass, readClass},
	{header{storageVersion, "CSIDriver"}, api.KindDriver, readDriver},
}

// add reads an object or a list of them. The items of a list such as PodList
// may leave out their header, which is then implied.
func (s *Set) add(file string, node *yaml.Node, implied header) error {
	origin := &source{file: file, lines: map[string]int{"": node.Line}, spelled: map[string]string{}}
	v := value{reading: &reading{source: origin, set: s}, node: node}
	if node.Kind == yaml.SequenceNode {
		return s.addItems(v, implied)
	}
	if node.Kind != yaml.MappingNode {
		v.fail("this is not a manifest; each object needs lines such as \"apiVersion: v1\" and \"kind: Pod\"")
	}
	h := header{cmp.Or(v.get("apiVersion").text(), implied.apiVersion), cmp.Or(v.get("kind").text(), implied.kind)}
	itemKind, isList := strings.CutSuffix(h.kind, "List")
	i := slices.IndexFunc(translators, func(t translator) bool { return t.kind == itemKind })
	switch {
	case h.kind == "":
		v.get("kind").fail("is required; each object needs an apiVersion and a kind, such as v1 and Pod")
	case isList && (itemKind == "" || i >= 0 || slices.Contains(podMakers, itemKind)):
		v.only(commonFields + "items")
		if itemKind == "" {
			h.apiVersion = ""
		}
		return s.addItems(v.get("items"), header{h.apiVersion, itemKind})
	case i < 0:
		skip(v, h)
	case h.apiVersion != translators[i].apiVersion:
		v.get("apiVersion").fail("must be %s for a %s, not %.64q", translators[i].apiVersion, h.kind, h.apiVersion)
	default:
		return s.addObject(v, translators[i])
	}
	return v.err
}

func (s *Set) addItems(items value, implied header) error {
	for _, item := range items.list() {
		if err := s.add(items.file, item.node, implied); err != nil {
			return err
		}
	}
	return items.err
}

func (s *Set) addObject(v value, t translator) error {
	one := t.translate(v, readMeta(v, t.as))
	refuseUnreadAnnotations(v, t.kind)
	if v.err != nil {
		return v.err
	}
	if err := validate.Objects(&one); err != nil {
		return v.locate(err)
	}
	if s.sources == nil {
		s.sources = map[api.Ref][]*source{}
	}
	s.sources[v.ref] = append(s.sources[v.ref], v.source)
	s.Objects.Add(one)
	return nil
}

func readMeta(v value, kind api.Kind) api.Meta {
	metadata := v.get("metadata")
	if !metadata.present() {
		v.among("metadata")
	}
	meta := api.Meta{Name: metadata.get("name").text()}
	namespace := metadata.get("namespace")
	if kind.Namespaced() {
		meta.Namespace = cmp.Or(namespace.text(), v.set.namespace, api.DefaultNamespace)
	}
	badName := validate.Ref(meta.Ref(kind))
	if badName == nil {
		v.ref = meta.Ref(kind)
	}
	metadata.only("name namespace labels annotations generateName selfLink uid resourceVersion generation creationTimestamp " +
		"deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields clusterName")
	if wanted := v.set.namespace; kind.Namespaced() && wanted != "" && meta.Namespace != wanted {
		namespace.fail("is %.64q, but the namespace %.64q was asked for; drop -n, or make them agree", meta.Namespace, wanted)
	}
	if v.err == nil && badName != nil {
		v.err = v.locate(badName)
	}
	return meta
}

// specOf insists on a spec, since one that is missing is a file cut short.
func specOf(object value) value {
	spec := object.only(commonFields + "spec status").get("spec")
	if !spec.present() {
		spec.fail("is required; check that the file is whole")
	}
	return spec
}

func annotation(object value, key string) value {
	return object.get("metadata").get("annotations").entry(key)
}

// either returns first if it is written, and otherwise second.
func either(first, second value) value {
	if first.present() {
		return first
	}
	return second
}
