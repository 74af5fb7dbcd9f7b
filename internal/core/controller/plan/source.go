package plan

import (
	"slices"
	"strconv"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// SourceOf describes a persistent volume as its node's journal does. The access mode
// is left out, because the volume's claim settles that.
func SourceOf(volume *model.Volume) model.Source {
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
