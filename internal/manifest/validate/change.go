package validate

import (
	"bytes"
	"maps"
	"slices"

	"github.com/belay-storage/belay/api"
)

// comparison keeps the first field that differs. Its messages show no value,
// since attributes and mount options can hold passwords.
type comparison struct {
	checker
	advice string
}

func (c *comparison) keep(field string, equal bool) {
	if !equal {
		c.fail(field, "cannot change; %s", c.advice)
	}
}

func sameList[T any](a, b []T) bool { return slices.EqualFunc(a, b, same) }

// EmptyDirChange refuses an edit that an emptyDir could follow only by losing its
// files. All that can change is the limit of one in memory, and only upwards.
func EmptyDirChange(old, next api.WorkloadSpec) *api.Error {
	c := comparison{advice: "the emptyDir's files would be lost; restore the old value, or give the volume a new name to start with an empty one"}
	had := map[string]api.WorkloadVolume{}
	for _, volume := range old.Volumes {
		had[volume.Name] = volume
	}
	for i, volume := range next.Volumes {
		was, now := had[volume.Name].EmptyDir, volume.EmptyDir
		if was == nil || now == nil {
			continue
		}
		field := index("spec.volumes", i)
		c.keep(field+".emptyDir.medium", was.Memory == now.Memory)
		c.keep(field+".emptyDir.sizeLimit", was.Size == now.Size || was.Memory && was.Size > 0 && now.Size > was.Size)
		c.keep(field+".readOnly", had[volume.Name].ReadOnly == volume.ReadOnly)
	}
	return c.err
}

// WorkloadChange refuses a change to anything but the node, the volumes and the mounts.
func WorkloadChange(old, next api.WorkloadSpec) *api.Error {
	c := comparison{advice: "delete the workload and apply it again (its claims keep their data, its emptyDir volumes do not)"}
	c.keep("spec.securityContext.fsGroup", same(old.FSGroup, next.FSGroup))
	c.keep("spec.securityContext.fsGroupChangePolicy", old.FSGroupAlways == next.FSGroupAlways)
	c.keep("spec.securityContext.seLinuxOptions", old.SELinuxLabel == next.SELinuxLabel)
	c.keep("spec.serviceAccountName", old.ServiceAccount == next.ServiceAccount)
	c.keep("metadata.annotations[belay/require-mount]", old.RequireMount == next.RequireMount)
	c.advice = "a workload of `belay run` belongs to its command, so wait for that to end or choose another name"
	c.keep("spec.owner", same(old.Owner, next.Owner))
	return c.err
}

// ClaimChange refuses a change to anything but the access modes.
func ClaimChange(old, next api.ClaimSpec) *api.Error {
	// Deleting the claim is not advised, as that may delete its data.
	c := comparison{advice: "restore the old value, or make a claim of another name and copy the data to it"}
	c.keep("spec.storageClassName", same(old.Class, next.Class))
	c.keep("spec.resources.requests.storage", old.Size == next.Size)
	c.keep("spec.volumeMode", old.Block == next.Block)
	c.keep("spec.volumeName", old.Volume == next.Volume)
	c.keep("spec.selector", sameList(old.Selector, next.Selector))
	return c.err
}

// VolumeChange refuses a change to anything but the reclaim policy, the access modes and the mount options.
func VolumeChange(old, next api.VolumeSpec) *api.Error {
	c := comparison{advice: "restore the old value, or set the reclaim policy to Retain, delete the volume and apply it again"}
	c.keep("spec.storageClassName", old.Class == next.Class)
	c.keep("spec.capacity.storage", old.Size == next.Size)
	c.keep("spec.volumeMode", old.Block == next.Block)
	c.keep("spec.nodeAffinity", slices.EqualFunc(old.Topology, next.Topology, sameList))
	c.keep("metadata.annotations[belay/require-mount]", old.RequireMount == next.RequireMount)
	c.keep("spec.claimRef", old.ReservedFor == next.ReservedFor)
	if old.CSI != nil && next.CSI != nil {
		c.keep("spec.csi.driver", old.CSI.Driver == next.CSI.Driver)
		c.keep("spec.csi.volumeHandle", old.CSI.Handle == next.CSI.Handle)
		c.keep("spec.csi.volumeAttributes", maps.Equal(old.CSI.Attributes, next.CSI.Attributes))
	}
	c.keep("spec.csi", same(old.CSI, next.CSI))
	c.keep("spec.hostPath", same(old.HostPath, next.HostPath))
	c.keep("spec.local.path", old.Local == next.Local)
	c.keep("spec.nfs", same(old.NFS, next.NFS))
	c.keep("spec.csi.fsType", old.FSType == next.FSType)
	source := "spec.csi"
	if next.NFS != nil {
		source = "spec.nfs"
	}
	c.keep(source+".readOnly", old.ReadOnly == next.ReadOnly)
	return c.err
}

// ClassChange refuses a change to anything but whether the class is the default, hides names
// and lets volumes grow.
func ClassChange(old, next api.ClassSpec) *api.Error {
	c := comparison{advice: "make a class of another name, or delete this one and apply it again"}
	c.keep("provisioner", old.Driver == next.Driver)
	c.keep("parameters["+ReservedPrefix+"fstype]", old.FSType == next.FSType)
	c.keep("parameters", maps.Equal(old.Parameters, next.Parameters) && old.Secrets == next.Secrets)
	c.keep("mountOptions", slices.Equal(old.MountOptions, next.MountOptions))
	c.keep("reclaimPolicy", (old.Reclaim == api.Delete) == (next.Reclaim == api.Delete))
	c.keep("allowedTopologies", slices.EqualFunc(old.Topology, next.Topology, sameList))
	c.keep("volumeBindingMode", old.WaitForWorkload == next.WaitForWorkload)
	return c.err
}

// DataChange refuses any change to a secret or config map that is immutable.
func DataChange(old, next api.Data) *api.Error {
	if !old.Immutable {
		return nil
	}
	c := comparison{advice: "the object is immutable, so use another name, or delete it and apply it again"}
	c.keep("data", maps.EqualFunc(old.Values, next.Values, bytes.Equal))
	c.keep("immutable", next.Immutable)
	return c.err
}
