package plan

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// setPublish fills in how the volume is to be presented to the workload.
func setPublish(w *api.Workload, use *model.Use, settings api.DriverSpec) {
	spec, source := w.Spec, use.Source
	for _, mount := range spec.Mounts {
		if mount.Volume == use.Name && mount.SubPath != "" && !slices.Contains(use.SubPaths, mount.SubPath) {
			use.SubPaths = append(use.SubPaths, mount.SubPath)
		}
	}
	if onHostPath(source) {
		setHostPathPublish(spec, use)
	}
	traits, builtIn := builtin.Lookup(source.Driver)
	if !builtIn {
		use.Republish, use.Attributes = settings.Republish, podInfo(w, settings, source.Inline())
	}
	if spec.FSGroup != nil {
		byDefault := settings.FSGroupPolicy != "None" && source.FSType != "" && singleNode(source.Access) && !source.Inline()
		use.Group, use.GroupAlways = spec.FSGroup, spec.FSGroupAlways
		use.Chown = traits.Owned || !builtIn && (byDefault || settings.FSGroupPolicy == "File")
	}
	byMount := traits.SELinuxMount || settings.SELinuxMount || source.Attributes[builtin.AttrMemory] == "true" && builtIn
	relabel := traits.Owned || !builtIn && singleNode(source.Access) && !source.ReadOnly && !use.ReadOnly
	if spec.SELinuxLabel != "" && !source.Block && (byMount || relabel) {
		use.Label, use.LabelByMount, use.Relabel = spec.SELinuxLabel, byMount, relabel
	}
}

func podInfo(w *api.Workload, settings api.DriverSpec, inline bool) map[string]string {
	const prefix = "csi.storage.k8s.io/"
	if !settings.PodInfo && !inline {
		return nil
	}
	info := map[string]string{prefix + "ephemeral": strconv.FormatBool(inline)}
	if settings.PodInfo {
		info[prefix+"pod.name"], info[prefix+"pod.namespace"], info[prefix+"pod.uid"] = w.Name, w.Namespace, w.UID
		info[prefix+"serviceAccount.name"] = cmp.Or(w.Spec.ServiceAccount, "default")
	}
	return info
}

// setHostPathPublish makes a host path writable if any container mounts it writable,
// and gives it the widest propagation that any asks for. `belay run` narrows both for each mount.
func setHostPathPublish(spec api.WorkloadSpec, use *model.Use) {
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
		mounted = true
		written = written || !mount.ReadOnly || mount.SubPath != ""
		topOnly = topOnly || mount.Recursion == api.RecursionDisabled
		if mount.Propagation != "" && use.Attributes[builtin.AttrPropagation] != string(api.Bidirectional) {
			set(builtin.AttrPropagation, string(mount.Propagation))
		}
	}
	if mounted && !written && !use.ReadOnly && !use.Source.ReadOnly {
		use.ReadOnly = true
		if topOnly {
			set(builtin.AttrTopOnly, "true")
		}
	}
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
			return "a subPath of a read-only volume cannot have mountPropagation; remove subPath, readOnly or mountPropagation"
		}
	}
	return ""
}

func onHostPath(source model.Source) bool {
	return source.Driver == builtin.HostPath || source.Driver == builtin.Local
}
