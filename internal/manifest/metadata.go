package manifest

import (
	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/api"
	own "github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// readMetadata returns the labels and annotations to store. It comes last in a
// translation, because an annotation that has been read into the spec is kept there alone.
func readMetadata(object value) (labels, annotated map[string]string) {
	metadata := object.get("metadata")
	written := metadata.get("annotations")
	var asked map[string]string
	skipped := map[string]bool{validate.LastApplied: true}
	room := validate.MaxMetadata
	for pair := range written.pairs() {
		key := pair[0].Value
		_, read := object.lines[written.entryField(key)]
		skipped[key] = skipped[key] || read || own.Own(key)
		if !read && own.Known(object.ref.Kind, key) {
			text := written.entry(key).text()
			asked, room = with(asked, key, text), room-len(key)-len(text)
		}
	}
	annotated = readRemarks(written, skipped, room, validate.Annotation)
	for key, text := range asked {
		annotated = with(annotated, key, text)
	}
	// Claims select volumes by their labels, so none of those may be left out.
	if object.ref.Kind == api.KindVolume {
		return metadata.get("labels").textMap(), annotated
	}
	return readRemarks(metadata.get("labels"), nil, validate.MaxMetadata, validate.Label), annotated
}

// readRemarks reads entries that belay only keeps and shows. One that cannot be kept
// is left out with a notice, since it is no reason to deny a workload its volumes.
func readRemarks(v value, skipped map[string]bool, room int, check func(key, value string) *api.Error) map[string]string {
	if v.present() && v.node.Kind != yaml.MappingNode {
		v.notice("%s: left out %s: it is not a mapping of keys to values", v.ref, v.field)
		return nil
	}
	var kept map[string]string
	for pair := range v.pairs() {
		key, node := pair[0].Value, pair[1]
		text := node.Value
		if isNull(node) {
			text = ""
		}
		var reason string
		switch refusal := check(key, text); {
		case skipped[key]:
			continue
		case node.Kind != yaml.ScalarNode:
			reason = "it is not a single value"
		case len(key)+len(text) > room:
			reason = "there is room for " + bytesize.Format(validate.MaxMetadata) + " in all"
		case refusal != nil:
			reason = refusal.Message
		default:
			kept, room = with(kept, key, text), room-len(key)-len(text)
			continue
		}
		v.notice("%s: left out %s: %s", v.ref, v.entryField(key), reason)
	}
	return kept
}

func with(entries map[string]string, key, text string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	entries[key] = text
	return entries
}
