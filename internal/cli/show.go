package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/bytesize"
)

func showWorkload(w api.Workload) object {
	o := object{meta: w.Meta, labels: w.Labels, annotations: w.Annotations, status: w.Status.Status, volumes: newTable("NAME", "SOURCE", "STEP", "PATH", "REASON")}
	sources := map[string]string{}
	for _, volume := range w.Spec.Volumes {
		sources[volume.Name] = source(volume)
	}
	ready := 0
	for _, volume := range w.Status.Volumes {
		if volume.Step == api.StepReady {
			ready++
		}
		reason := volumeReason(volume)
		if o.status.Reason == "" && reason != "" {
			o.status.Reason = "volume " + volume.Name + ": " + reason
		}
		o.volumes.add(volume.Name, sources[volume.Name], string(volume.Step), volume.Path, reason)
	}
	o.cells = []string{w.Spec.Node, fmt.Sprintf("%d/%d", ready, max(len(w.Spec.Volumes), len(w.Status.Volumes)))}
	if w.Spec.FSGroup != nil {
		o.details = append(o.details, detail{"Group", strconv.FormatInt(*w.Spec.FSGroup, 10)})
	}
	if w.Spec.Owner != nil {
		o.details = append(o.details, detail{"Owner", fmt.Sprintf("the processes in mount namespace %d", w.Spec.Owner.MountNamespace)})
	}
	for _, m := range w.Spec.Mounts {
		text := strings.TrimSuffix(m.Volume+"/"+m.SubPath, "/") + " at " + m.Path
		if m.ReadOnly {
			text += ", read-only"
		}
		if m.Container != "" {
			text += ", in container " + m.Container
		}
		o.details = append(o.details, detail{"Mount", text})
	}
	return o
}

func volumeReason(volume api.WorkloadVolumeStatus) string {
	if volume.Reason != "" || volume.NeedsRestart.IsZero() {
		return volume.Reason
	}
	return "mounted again; restart its users that began before " + timestamp(volume.NeedsRestart)
}

func source(v api.WorkloadVolume) string {
	switch {
	case v.Claim != "":
		return "claim " + v.Claim
	case v.EmptyDir != nil:
		return "emptyDir"
	case v.HostPath != nil:
		return "hostPath " + v.HostPath.Path
	case v.NFS != nil:
		return "nfs " + v.NFS.Server + ":" + v.NFS.Path
	case v.Secret != nil:
		return "secret " + v.Secret.Name
	case v.ConfigMap != nil:
		return "configMap " + v.ConfigMap.Name
	case v.CSI != nil:
		return "csi " + v.CSI.Driver
	default:
		return ""
	}
}

func showClaim(c api.Claim) object {
	class := c.Status.Class
	if class == "" && c.Spec.Class != nil {
		class = *c.Spec.Class
	}
	return object{
		meta: c.Meta, labels: c.Labels, annotations: c.Annotations, status: c.Status.Status, protected: c.Status.Protected,
		cells:   []string{class, size(cmp.Or(c.Status.Size, c.Spec.Size)), c.Status.Volume},
		details: []detail{{"Access", join(c.Spec.AccessModes)}, {"Raw block", yes(c.Spec.Block)}, {"Protected", yes(c.Status.Protected)}},
	}
}

func showVolume(v api.Volume) object {
	o := object{
		meta: v.Meta, labels: v.Labels, annotations: v.Annotations, status: v.Status.Status, protected: v.Status.Protected,
		cells: []string{v.Spec.Class, size(v.Spec.Size), string(cmp.Or(v.Spec.Reclaim, api.Retain)), shortName(v.Status.Claim)},
		details: []detail{
			{"Node", v.Status.Node}, {"Access", join(v.Spec.AccessModes)}, {"Raw block", yes(v.Spec.Block)}, {"Protected", yes(v.Status.Protected)},
			{"Read-only", yes(v.Spec.ReadOnly)}, {"Filesystem", v.Spec.FSType}, {"Local", v.Spec.Local},
			{"Source", source(api.WorkloadVolume{HostPath: v.Spec.HostPath, NFS: v.Spec.NFS})},
		},
	}
	if csi := v.Spec.CSI; csi != nil {
		o.details = append(o.details, detail{"Driver", csi.Driver}, detail{"Handle", csi.Handle})
	}
	if isDir(v) {
		o.showUnlimited(v.Spec.Size)
	}
	return o
}

func showClass(c api.Class) object {
	o := object{
		meta: c.Meta, labels: c.Labels, annotations: c.Annotations, status: c.Status,
		cells:   []string{c.Spec.Driver, string(cmp.Or(c.Spec.Reclaim, api.Retain)), yes(c.Spec.Default)},
		details: []detail{{"Filesystem", c.Spec.FSType}, {"Waits for workload", yes(c.Spec.WaitForWorkload)}},
	}
	o.details = append(o.details, entries("Parameter", c.Spec.Parameters)...)
	return o
}

// entries gives a line for each key of a map.
func entries(label string, values map[string]string) []detail {
	var details []detail
	for _, key := range slices.Sorted(maps.Keys(values)) {
		details = append(details, detail{label, key + "=" + values[key]})
	}
	return details
}

func showAttachment(a api.Attachment) object {
	return object{
		meta: a.Meta, status: a.Status,
		cells:   []string{a.Volume, a.Node, a.Driver, cmp.Or(yes(a.Held), "no")},
		details: []detail{{"Handle", a.Handle}},
	}
}

func showDriver(d api.Driver) object {
	o := object{
		meta: d.Meta, status: d.Status.Status,
		cells:   []string{d.Status.Version, join(d.Status.Steps)},
		details: []detail{{"Socket", d.Status.Socket}},
	}
	if d.Status.BuiltIn {
		o.cells[0] = "built-in"
	}
	if d.Status.MaxVolumes > 0 {
		o.details = append(o.details, detail{"Volume limit", strconv.FormatInt(d.Status.MaxVolumes, 10)})
	}
	return o
}

func showNode(n api.Node) object {
	role := ""
	if n.Controller {
		role = "controller"
	}
	return object{meta: n.Meta, status: n.Status, cells: []string{role, join(n.Drivers)}}
}

func showData(d api.Data) object {
	o := object{meta: d.Meta, status: d.Status, cells: []string{strconv.Itoa(len(d.Values))}, details: []detail{{"Immutable", yes(d.Immutable)}}}
	for _, key := range slices.Sorted(maps.Keys(d.Values)) {
		o.details = append(o.details, detail{"Key", key})
	}
	return o
}

// shortName is a reference without its kind.
func shortName(ref api.Ref) string { return strings.TrimPrefix(ref.String(), string(ref.Kind)+" ") }

func size(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return bytesize.Format(bytes)
}

func yes(set bool) string {
	if set {
		return "yes"
	}
	return ""
}

func join[T ~string](words []T) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, ",")
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// age gives the time since t in the largest unit of which there are two.
func age(t time.Time) string {
	const day = 24 * time.Hour
	switch d := max(0, time.Since(t)); {
	case t.IsZero():
		return ""
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%dm", d/time.Minute)
	default:
		return fmt.Sprintf("%ds", d/time.Second)
	}
}
