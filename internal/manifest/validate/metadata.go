package validate

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
)

// MaxMetadata bounds the bytes of an object's labels, and those of its annotations,
// because the controller keeps every object in memory.
const MaxMetadata = 8 << 10

// LastApplied is kubectl's copy of a whole manifest, with any password that is in it.
const LastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// Label checks one label.
func Label(key, value string) *api.Error {
	var c checker
	c.name("metadata.labels", key, labelKey)
	c.optionalName("metadata.labels["+key+"]", value, word)
	return c.err
}

// Annotation checks the form of one annotation, but not what it means to belay.
func Annotation(key, value string) *api.Error {
	var c checker
	c.name("metadata.annotations", key, labelKey)
	c.text("metadata.annotations["+key+"]", value, MaxMetadata)
	return c.err
}

func (c *checker) metadata(labels, annotations map[string]string) {
	delete(annotations, LastApplied)
	c.entries("metadata.labels", labels, Label)
	c.entries("metadata.annotations", annotations, Annotation)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := annotation.Check(c.ref.Kind, key, annotations[key]); err != nil {
			c.fail("metadata.annotations["+key+"]", "%v", err)
		}
	}
}

func (c *checker) entries(field string, entries map[string]string, check func(key, value string) *api.Error) {
	total := 0
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if refusal := check(key, entries[key]); refusal != nil {
			c.fail(refusal.Field, "%s", refusal.Message)
		}
		total += len(key) + len(entries[key])
	}
	if total > MaxMetadata {
		c.fail(field, "holds more than the limit of %d bytes; shorten it", MaxMetadata)
	}
}
