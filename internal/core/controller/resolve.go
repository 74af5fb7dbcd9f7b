package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// resolver turns a workload's volumes into uses, and adds to the step that
// assigns them whatever that rests on.
type resolver struct {
	*view
	decision *decision
	step     *step
	workload *api.Workload
	node     *model.Node
}

// resolve returns the use, or the step at which the volume waits and why.
func (r resolver) resolve(volume api.WorkloadVolume) (model.Use, api.Step, string) {
	use := model.Use{Name: volume.Name}
	use.ReadOnly = volume.ReadOnly
	if volume.Claim != "" {
		var reason string
		if use.Source, reason = r.claimed(volume); reason != "" {
			return use, api.StepProvision, reason
		}
		if reason := r.admit(volume, use.Source); reason != "" {
			return use, api.StepAttach, reason
		}
	} else {
		use.Source = inlineSource(r.workload, volume)
	}
	if from, files := filesOf(r.workload, volume); files != nil {
		if r.data[model.Key(from)] == nil && !files.Optional {
			return use, api.StepPublish, from.String() + " does not exist; apply it"
		}
		use.ReadOnly, use.Files = true, &model.Files{Files: *files, From: from}
	}
	secrets, settings := use.Source.Secrets, r.settingsOf(use.Source.Driver)
	if reason := cmp.Or(
		r.missingSecret(r.decision, secrets.Attach, secrets.Stage, secrets.Publish),
		unsupported(settings, use.Source),
		r.misused(volume.Name, use.Source),
		impossibleMode(r.workload.Spec, use),
	); reason != "" {
		return use, api.StepPublish, reason
	}
	r.step.read = append(r.step.read, secretKeys(secrets.Attach, secrets.Stage, secrets.Publish)...)
	r.present(&use, settings)
	return use, "", ""
}

func (r resolver) claimed(volume api.WorkloadVolume) (model.Source, string) {
	ref := api.Ref{Kind: api.KindClaim, Namespace: r.workload.Namespace, Name: volume.Claim}
	claim := r.claims[model.Key(ref)]
	if claim == nil {
		return model.Source{}, ref.String() + " does not exist; apply it"
	}
	bound := r.boundTo(claim)
	if bound == nil || bound.Provision != nil || bound.Destroy || bound.TooSmall {
		return model.Source{}, explain(ref.String(), cmp.Or(r.reasons[model.Key(ref)], "waiting for its volume"))
	}
	r.step.read = append(r.step.read, model.Key(ref), volumeKey(bound.Name))
	pinned := *bound
	if sourceOf(bound).Traits().NodeLocal {
		pinned.Node = cmp.Or(bound.Node, r.node.Name)
	}
	if reason := Unreachable(&pinned, r.node); reason != "" {
		return model.Source{}, reason
	}
	if pinned.Node != bound.Node {
		r.step.put[volumeKey(bound.Name)] = model.Encode(pinned)
	}
	source := sourceOf(&pinned)
	source.Access = accessOf(claim.Spec.AccessModes)
	source.ReadOnly = source.ReadOnly || source.Access == api.ReadOnlyMany
	return source, ""
}

// admit keeps a ReadWriteOncePod volume to one workload, whatever names it.
func (r resolver) admit(volume api.WorkloadVolume, source model.Source) string {
	id := source.ID()
	single := source.Access == api.ReadWriteOncePod
	// Two claims can disagree about one volume, so then even a shared use is locked.
	if single || len(among(r.view, r.volumes, volumeTopic(id))) > 1 {
		r.step.locks = append(r.step.locks, volumeTopic(id))
	} else {
		return ""
	}
	for _, a := range among(r.view, r.assignments, volumeTopic(id)) {
		own := a.UID == r.workload.UID && a.Workload.Name == r.workload.Name && a.Node == r.node.Name
		exclusive := slices.ContainsFunc(a.Uses, func(use model.Use) bool {
			return use.Source.ID() == id && (single || use.Source.Access == api.ReadWriteOncePod)
		})
		if exclusive && !own && !a.Released && !r.void(a.Node, a.Term) {
			r.decision.await = append(r.decision.await, volumeTopic(id), model.NodeKey(a.Node))
			return fmt.Sprintf("claim %s is ReadWriteOncePod, and %s on node %s has its volume", volume.Claim, a.Workload, a.Node) + r.silence(a.Node)
		}
	}
	return ""
}

func unsupported(settings api.DriverSpec, source model.Source) string {
	const fix = "; add it to the CSIDriver's volumeLifecycleModes if the driver has it"
	switch {
	case source.Inline() && settings.NoInline:
		return "driver " + source.Driver + " does not list the mode Ephemeral" + fix
	case !source.Inline() && settings.NoPersistent:
		return "driver " + source.Driver + " does not list the mode Persistent" + fix
	default:
		return ""
	}
}

func (r resolver) misused(name string, source model.Source) string {
	for _, mount := range r.workload.Spec.Mounts {
		switch {
		case mount.Volume != name || mount.Device == source.Block:
		case source.Block:
			return "the volume is a raw block device; name it under volumeDevices, not volumeMounts"
		default:
			return "the volume is a filesystem; name it under volumeMounts, not volumeDevices"
		}
	}
	return ""
}

// present fills in how the workload wants the volume.
func (r resolver) present(use *model.Use, settings api.DriverSpec) {
	spec, source := r.workload.Spec, use.Source
	for _, mount := range spec.Mounts {
		if mount.Volume == use.Name && mount.SubPath != "" && !slices.Contains(use.SubPaths, mount.SubPath) {
			use.SubPaths = append(use.SubPaths, mount.SubPath)
		}
	}
	if onHostPath(source) {
		presentHostPath(spec, use)
	}
	traits, builtIn := builtin.Lookup(source.Driver)
	if !builtIn {
		use.Republish, use.Attributes = settings.Republish, podInfo(r.workload, settings, source.Inline())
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

// filesOf returns the secret or config map that fills a volume, if one does.
func filesOf(w *api.Workload, volume api.WorkloadVolume) (api.Ref, *api.Files) {
	kind, files := api.KindSecret, volume.Secret
	if files == nil {
		kind, files = api.KindConfigMap, volume.ConfigMap
	}
	if files == nil {
		return api.Ref{}, nil
	}
	return api.Ref{Kind: kind, Namespace: w.Namespace, Name: files.Name}, files
}

// inlineSource describes a workload's own volume. Its handle leaves out the
// workload's UID, so that a new store adopts what the old one set up.
func inlineSource(w *api.Workload, volume api.WorkloadVolume) model.Source {
	var s model.Source
	s.Handle, s.Access = layout.TargetID(w.Namespace, w.Name, volume.Name), api.ReadWriteOnce
	switch {
	case volume.EmptyDir != nil:
		s.Driver, s.Attributes = builtin.EmptyDir, emptyDirAttributes(*volume.EmptyDir)
	case volume.HostPath != nil:
		s.Driver, s.Attributes = builtin.HostPath, hostPathAttributes(volume.HostPath)
	case volume.NFS != nil:
		s.Driver, s.Attributes, s.Access = builtin.NFS, nfsAttributes(volume.NFS), api.ReadWriteMany
	case volume.Secret != nil:
		s.Driver = builtin.Secret
	case volume.ConfigMap != nil:
		s.Driver = builtin.ConfigMap
	case volume.CSI != nil:
		s.Driver, s.FSType, s.Attributes = volume.CSI.Driver, volume.CSI.FSType, volume.CSI.Attributes
		s.Handle = "csi-" + layout.Hash(w.Spec.Node, s.Handle) // each node's is a volume of its own
		if volume.CSI.Secret != "" {
			s.Secrets.Publish = api.Ref{Kind: api.KindSecret, Namespace: w.Namespace, Name: volume.CSI.Secret}
		}
	}
	return s
}

// sourceOf describes a persistent volume. Its claim settles the access mode.
func sourceOf(volume *model.Volume) model.Source {
	spec := volume.Spec
	s := model.Source{Name: volume.Name, Claim: volume.Claim}
	s.Block, s.FSType, s.MountOptions = spec.Block, spec.FSType, spec.MountOptions
	s.ReadOnly = spec.ReadOnly || slices.Contains(spec.MountOptions, "ro")
	switch {
	case spec.CSI != nil:
		s.Driver, s.Handle, s.Attributes, s.Secrets = spec.CSI.Driver, spec.CSI.Handle, spec.CSI.Attributes, spec.CSI.Secrets
	case spec.HostPath != nil:
		s.Driver, s.Handle, s.Attributes = builtin.HostPath, volume.Node+":"+spec.HostPath.Path, hostPathAttributes(spec.HostPath)
	case spec.NFS != nil:
		s.Driver, s.Handle, s.Attributes = builtin.NFS, spec.NFS.Server+":"+spec.NFS.Path, nfsAttributes(spec.NFS)
	default:
		s.Driver, s.Handle, s.Attributes = builtin.Local, volume.Node+":"+spec.Local, map[string]string{builtin.AttrPath: spec.Local}
	}
	if spec.RequireMount && onHostPath(s) {
		s.Attributes[builtin.AttrRequireMount] = "true"
	}
	return s
}

func emptyDirAttributes(source api.EmptyDir) map[string]string {
	if source == (api.EmptyDir{}) {
		return nil
	}
	attributes := map[string]string{}
	if source.Memory {
		attributes[builtin.AttrMemory] = "true"
	}
	if source.Size > 0 {
		attributes[builtin.AttrSize] = strconv.FormatInt(source.Size, 10)
	}
	return attributes
}

func hostPathAttributes(source *api.HostPath) map[string]string {
	return map[string]string{builtin.AttrPath: source.Path, builtin.AttrType: source.Type}
}

func nfsAttributes(source *api.NFS) map[string]string {
	return map[string]string{builtin.AttrServer: source.Server, builtin.AttrPath: source.Path}
}

// accessOf picks the one mode that a driver is told. A claim that lists
// ReadWriteOnce beside ReadOnlyMany may be written, so it stays on one node.
func accessOf(modes []api.AccessMode) api.AccessMode {
	for _, mode := range []api.AccessMode{api.ReadWriteOncePod, api.ReadWriteMany, api.ReadWriteOnce, api.ReadOnlyMany} {
		if slices.Contains(modes, mode) {
			return mode
		}
	}
	return api.ReadWriteOnce
}

func singleNode(mode api.AccessMode) bool {
	return mode != api.ReadWriteMany && mode != api.ReadOnlyMany
}

func explain(what, why string) string { return what + ": " + why }
