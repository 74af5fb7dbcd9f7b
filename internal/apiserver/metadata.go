package apiserver

import (
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/core/model"
)

// metadata is an object's labels and annotations.
type metadata struct{ labels, annotations map[string]string }

func (m metadata) asksOfBelay() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.annotations)), annotation.Own)
}

// relabel returns the labels and annotations of a stored object once it is applied again.
func (a *application) relabel(ref api.Ref, stored api.Meta, old, next metadata) (labels, annotations map[string]string) {
	// Format 1 stored none, so their lack does not set this declaration against another's.
	unlabelled := len(old.annotations) == 0 && (len(old.labels) == 0 || ref.Kind == api.KindVolume && maps.Equal(old.labels, next.labels))
	if unlabelled && stored.Manifest != a.Manifest && !next.asksOfBelay() && (stored.Manifest == "" || a.need(model.Annotations, ref) != nil) {
		return old.labels, nil
	}
	return next.labels, annotation.Applied(old.annotations, next.annotations)
}

// checkAnnotations refuses belay's own annotations while an older belay might
// ignore or erase them. The loss of any other harms nothing.
func (a *application) checkAnnotations(ref api.Ref, annotations map[string]string) error {
	if !(metadata{annotations: annotations}).asksOfBelay() {
		return nil
	}
	return a.need(model.Annotations, ref)
}
