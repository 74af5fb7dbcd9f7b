package manifest

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/api"
)

func writePod(workload api.Workload) document {
	spec := workload.Spec
	d := document{Meta: workload.Meta, labels: workload.Labels, annotations: workload.Annotations, fields: []field{{"spec", evenEmpty(mapping(
		field{"nodeName", textOf(spec.Node)},
		field{"serviceAccountName", textOf(spec.ServiceAccount)},
		field{"securityContext", mapping(
			field{"fsGroup", numberOf(spec.FSGroup)},
			field{"fsGroupChangePolicy", when(spec.FSGroupAlways, scalar("Always"))},
			field{"seLinuxOptions", writeLabel(spec.SELinuxLabel)},
		)},
		field{"volumes", listOf(spec.Volumes, writePodVolume)},
		field{"containers", writeContainers(spec.Mounts)},
	))}}}
	if spec.RequireMount {
		d.annotate(requireMount, "true")
	}
	if spec.Owner != nil {
		d.leftOut = "it belongs to a command of `belay run`, and ends with that"
	}
	return d
}

func writeLabel(label string) *yaml.Node {
	parts := strings.SplitN(label, ":", 4)
	if len(parts) < 4 {
		return nil
	}
	return mapping(field{"user", scalar(parts[0])}, field{"type", scalar(parts[2])}, field{"level", scalar(parts[3])})
}

func writePodVolume(volume api.WorkloadVolume) *yaml.Node {
	fields := []field{
		{"name", scalar(volume.Name)},
		{"hostPath", writeHostPath(volume.HostPath)},
		{"nfs", writeNFS(volume.NFS, volume.ReadOnly)},
		{"secret", writeFiles(volume.Secret, "secretName")},
		{"configMap", writeFiles(volume.ConfigMap, "name")},
	}
	readOnly := field{"readOnly", flagOf(volume.ReadOnly)}
	switch dir, csi := volume.EmptyDir, volume.CSI; {
	case volume.Claim != "":
		fields = append(fields, field{"persistentVolumeClaim", mapping(field{"claimName", scalar(volume.Claim)}, readOnly)})
	case dir != nil:
		fields = append(fields, field{"emptyDir", evenEmpty(mapping(field{"medium", when(dir.Memory, scalar("Memory"))}, field{"sizeLimit", sizeOf(dir.Size)}))})
	case csi != nil:
		fields = append(fields, field{"csi", mapping(
			field{"driver", scalar(csi.Driver)}, field{"fsType", textOf(csi.FSType)}, readOnly,
			field{"volumeAttributes", entriesOf(csi.Attributes)}, field{"nodePublishSecretRef", writeRef(api.Ref{Name: csi.Secret})},
		)})
	}
	return mapping(fields...)
}

func writeHostPath(source *api.HostPath) *yaml.Node {
	if source == nil {
		return nil
	}
	return mapping(field{"path", scalar(source.Path)}, field{"type", textOf(source.Type)})
}

func writeNFS(source *api.NFS, readOnly bool) *yaml.Node {
	if source == nil {
		return nil
	}
	return mapping(field{"server", scalar(source.Server)}, field{"path", scalar(source.Path)}, field{"readOnly", flagOf(readOnly)})
}

func writeFiles(files *api.Files, nameField string) *yaml.Node {
	if files == nil {
		return nil
	}
	items := listOf(files.Items, func(item api.FileItem) *yaml.Node {
		return mapping(field{"key", scalar(item.Key)}, field{"path", scalar(item.Path)}, field{"mode", numberOf(item.Mode)})
	})
	return mapping(field{nameField, scalar(files.Name)}, field{"items", items}, field{"defaultMode", numberOf(files.Mode)}, field{"optional", flagOf(files.Optional)})
}

// writeContainers gives each container that has a mount. A workload does not
// remember which were init containers, since that changes none of its volumes.
func writeContainers(mounts []api.Mount) *yaml.Node {
	var names []string
	filesystems, devices := map[string][]api.Mount{}, map[string][]api.Mount{}
	for _, mount := range mounts {
		if !slices.Contains(names, mount.Container) {
			names = append(names, mount.Container)
		}
		if mount.Device {
			devices[mount.Container] = append(devices[mount.Container], mount)
		} else {
			filesystems[mount.Container] = append(filesystems[mount.Container], mount)
		}
	}
	return listOf(names, func(name string) *yaml.Node {
		return mapping(field{"name", textOf(name)}, field{"volumeMounts", listOf(filesystems[name], writeMount)}, field{"volumeDevices", listOf(devices[name], writeDevice)})
	})
}

func writeMount(mount api.Mount) *yaml.Node {
	return mapping(
		field{"name", scalar(mount.Volume)}, field{"mountPath", scalar(mount.Path)}, field{"subPath", textOf(mount.SubPath)},
		field{"readOnly", flagOf(mount.ReadOnly)}, field{"mountPropagation", textOf(mount.Propagation)}, field{"recursiveReadOnly", textOf(mount.Recursion)},
	)
}

func writeDevice(mount api.Mount) *yaml.Node {
	return mapping(field{"name", scalar(mount.Volume)}, field{"devicePath", scalar(mount.Path)})
}
