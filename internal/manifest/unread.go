package manifest

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// podMakers are the kinds that stand for Pods.
var podMakers = strings.Fields("Deployment StatefulSet DaemonSet ReplicaSet ReplicationController Job CronJob PodTemplate")

// storageFields are the names by which other kinds ask for a volume or a claim.
var storageFields = strings.Fields("volumeClaimTemplates volumeClaimTemplate volumeClaimSpec dataVolumeTemplates pvcTemplate " +
	"persistentVolumeClaim persistentVolumeClaimName existingClaim storageClassName storageClass")

// skip passes over an object of a kind that belay does not read. It refuses one
// that asks for storage, since success would say that the storage is there.
func skip(v value, h header) {
	refuseMisspelledKind(v, h)
	what := h.kind
	if name := v.get("metadata").get("name").text(); name != "" {
		what += " " + showKey(name)
	}
	switch storage := findStorage(v.node); {
	case slices.Contains(podMakers, h.kind):
		v.get("kind").fail("belay does not read %s, so its volumes and claims would not be made; "+
			"write its template as a Pod and each claim as a PersistentVolumeClaim, or remove it", what)
	// A definition only describes the fields that other objects may have.
	case storage != nil && h.kind != "CustomResourceDefinition":
		v.get("kind").fail("belay does not read %s, so what it asks for on line %d (%s) would not be done; "+
			"write that as a Pod or a PersistentVolumeClaim, or remove it", what, storage.Line, storage.Value)
	default:
		v.notice("skipped %s: belay does not read this kind", what)
	}
}

func refuseMisspelledKind(v value, h header) {
	// Other groups are free to have kinds that resemble these.
	if !strings.Contains(h.apiVersion, "/") || strings.HasPrefix(h.apiVersion, "storage.k8s.io/") {
		kinds := []string{"List"}
		for _, t := range translators {
			kinds = append(kinds, t.kind, t.kind+"List")
		}
		short := map[string]string{"pvc": "PersistentVolumeClaim", "claim": "PersistentVolumeClaim", "pv": "PersistentVolume",
			"volume": "PersistentVolume", "sc": "StorageClass", "class": "StorageClass", "cm": "ConfigMap", "workload": "Pod"}
		if meant := cmp.Or(short[strings.ToLower(h.kind)], nearest(h.kind, kinds)); meant != "" {
			v.get("kind").fail("%q is not a kind; did you mean %s?", h.kind, meant)
		}
	}
	if showKey(h.kind) != h.kind {
		v.get("kind").fail("%s is not a kind; write it in plain letters, as in Pod", showKey(h.kind))
	}
}

// findStorage returns the first word, at any depth, that asks for a volume or a claim.
func findStorage(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			switch key, content := pair[0], pair[1]; {
			case isNull(content) || content.Value == "" && len(content.Content) == 0:
			case slices.Contains(storageFields, key.Value):
				return key
			// A security policy's volumes are only the names of the types that it allows.
			case key.Value == "volumes" && slices.ContainsFunc(content.Content, func(item *yaml.Node) bool { return item.Kind == yaml.MappingNode }):
				return key
			// Without a spec it would be a reference, as in an event.
			case key.Value == "kind" && strings.HasPrefix(content.Value, "PersistentVolume") && hasKey(n, "spec"):
				return content
			}
		}
	}
	for _, child := range n.Content {
		if found := findStorage(child); found != nil {
			return found
		}
	}
	return nil
}

func hasKey(mapping *yaml.Node, key string) bool {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return true
		}
	}
	return false
}

// refuseUnreadAnnotations follows the translation of an object. An annotation
// that is addressed to belay asks for something, so it may not be ignored.
func refuseUnreadAnnotations(object value, kind string) {
	annotations := object.get("metadata").get("annotations")
	for pair := range annotations.pairs() {
		key := pair[0].Value
		_, read := object.lines[annotations.entryField(key)]
		if !read && strings.HasPrefix(strings.ToLower(key), "belay/") {
			annotations.entry(key).fail("belay has no such annotation for a %s, so it would have no effect; check its spelling, or remove it", kind)
		}
	}
}
