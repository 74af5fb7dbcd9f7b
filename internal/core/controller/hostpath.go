package controller

import (
	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

func onHostPath(source model.Source) bool {
	return source.Driver == builtin.HostPath || source.Driver == builtin.Local
}

// impossibleMode refuses what a mount asks of a claim's volume, which was not
// known when the workload was applied.
func impossibleMode(spec api.WorkloadSpec, use model.Use) string {
	for _, mount := range spec.Mounts {
		switch {
		case mount.Volume != use.Name:
		case mount.Propagation == api.Bidirectional && !onHostPath(use.Source):
			return "only a hostPath or local volume can have mountPropagation Bidirectional; use HostToContainer"
		case mount.Propagation != "" && mount.SubPath != "" && (use.ReadOnly || use.Source.ReadOnly) && onHostPath(use.Source):
			return "a subPath of a read-only volume cannot have mountPropagation; remove one of the three"
		}
	}
	return ""
}

// presentHostPath publishes with the most that any mount of the volume asks
// for. `belay run` narrows that for each.
func presentHostPath(spec api.WorkloadSpec, use *model.Use) {
	set := func(key, value string) {
		if use.Attributes == nil {
			use.Attributes = map[string]string{}
		}
		use.Attributes[key] = value
	}
	if spec.RequireMount {
		set(builtin.AttrRequireMount, "true")
	}
	// Making a subPath and applying an fsGroup are writes.
	mounted, written, topOnly := false, spec.FSGroup != nil && use.Source.Driver == builtin.Local, false
	for _, mount := range spec.Mounts {
		if mount.Volume != use.Name {
			continue
		}
		mounted, written = true, written || !mount.ReadOnly || mount.SubPath != ""
		topOnly = topOnly || mount.Recursion == api.RecursionDisabled
		if mount.Propagation != "" && use.Attributes[builtin.AttrPropagation] != string(api.Bidirectional) {
			set(builtin.AttrPropagation, string(mount.Propagation))
		}
	}
	if mounted && !written && !use.ReadOnly && !use.Source.ReadOnly {
		if use.ReadOnly = true; topOnly {
			set(builtin.AttrTopOnly, "true")
		}
	}
}
