package validate

import (
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/belay-storage/belay/api"
)

const (
	categoryPattern = `c\d+(\.c\d+)?`
	levelPattern    = `s\d+(:` + categoryPattern + `(,` + categoryPattern + `)*)?`
)

// The label goes into mount options between quotes, so no looser form will do.
var seLinuxLabel = newSyntax(`(\w[-\w.]*:){3}`+levelPattern+`(-`+levelPattern+`)?`, 1024, "")

func (c *checker) workload(w *api.Workload) {
	c.meta(&w.Meta)
	c.metadata(w.Labels, w.Annotations)
	spec := &w.Spec
	c.optionalName("spec.nodeName", spec.Node, subdomain)
	c.optionalName("spec.serviceAccountName", spec.ServiceAccount, subdomain)
	if group := spec.FSGroup; group != nil && (*group < 0 || *group > math.MaxInt32) {
		c.fail("spec.securityContext.fsGroup", "%d is not a group ID; give one from 0 to %d", *group, math.MaxInt32)
	}
	if label := spec.SELinuxLabel; label != "" && !seLinuxLabel.allows(label) {
		c.fail("spec.securityContext.seLinuxOptions", "%.128q is not an SELinux label; give USER:ROLE:TYPE:LEVEL, with a level such as s0:c1,c2", label)
	}
	if owner := spec.Owner; owner != nil {
		c.text("spec.owner.boot", owner.Boot, maxCSIString)
		if owner.Boot == "" || owner.MountNamespace == 0 {
			c.fail("spec.owner", "needs a boot ID and a mount namespace; give both, or leave it out")
		}
	}
	volumes := map[string]api.WorkloadVolume{}
	for i, volume := range spec.Volumes {
		field := index("spec.volumes", i)
		c.workloadVolume(field, volume)
		if _, repeated := volumes[volume.Name]; repeated {
			c.fail(field+".name", "%q names two volumes; rename one", volume.Name)
		}
		volumes[volume.Name] = volume
	}
	c.mounts(spec.Mounts, volumes)
	c.modes(spec.Mounts, volumes)
}

func (c *checker) workloadVolume(field string, v api.WorkloadVolume) {
	c.name(field+".name", v.Name, dnsLabel)
	c.oneSource(field, "persistentVolumeClaim, emptyDir, hostPath, nfs, secret, configMap, csi",
		v.Claim != "", v.EmptyDir != nil, v.HostPath != nil, v.NFS != nil, v.Secret != nil, v.ConfigMap != nil, v.CSI != nil)
	switch {
	case v.Claim != "":
		c.name(field+".persistentVolumeClaim.claimName", v.Claim, claimName)
	case v.EmptyDir != nil:
		c.size(field+".emptyDir.sizeLimit", v.EmptyDir.Size)
	case v.HostPath != nil:
		c.hostPath(field+".hostPath", v.HostPath)
	case v.NFS != nil:
		c.nfs(field+".nfs", v.NFS)
	case v.Secret != nil:
		c.name(field+".secret.secretName", v.Secret.Name, subdomain)
		c.files(field+".secret", v.Secret)
	case v.ConfigMap != nil:
		c.name(field+".configMap.name", v.ConfigMap.Name, subdomain)
		c.files(field+".configMap", v.ConfigMap)
	case v.CSI != nil:
		c.csiDriver(field+".csi.driver", v.CSI.Driver)
		c.optionalName(field+".csi.fsType", v.CSI.FSType, word)
		c.csiMap(field+".csi.volumeAttributes", v.CSI.Attributes)
		c.optionalName(field+".csi.nodePublishSecretRef.name", v.CSI.Secret, subdomain)
	}
}

func (c *checker) files(field string, f *api.Files) {
	c.mode(field+".defaultMode", f.Mode)
	isFile := map[string]bool{}
	for i := range f.Items {
		item, at := &f.Items[i], index(field+".items", i)
		c.name(at+".key", item.Key, dataKey)
		c.mode(at+".mode", item.Mode)
		item.Path = c.relativePath(at+".path", item.Path)
		// Names that start with ".." are kept for the atomic update of the files.
		if item.Path == "" || strings.HasPrefix(item.Path, "..") {
			c.fail(at+".path", "must name a file, and not start with \"..\"")
		}
		if c.err != nil {
			return
		}
		_, taken := isFile[item.Path]
		for dir := item.Path; strings.Contains(dir, "/"); {
			dir = dir[:strings.LastIndexByte(dir, '/')]
			taken = taken || isFile[dir]
			isFile[dir] = false
		}
		if taken {
			c.fail(at+".path", "%.256q collides with the path of an earlier item; choose another", item.Path)
		}
		isFile[item.Path] = true
	}
}

func (c *checker) mode(field string, mode *uint32) {
	if mode != nil && *mode > 0o777 {
		c.fail(field, "%d is more than 0777; write octal with a leading zero, as in 0644, or in JSON its decimal value, 420", *mode)
	}
}

// MountFields spells each mount's field as in a manifest that lists only the
// containers that have mounts, and no init containers.
func MountFields(mounts []api.Mount) []string {
	fields := make([]string, len(mounts))
	containers, counts := map[string]int{}, map[string]int{}
	for i, m := range mounts {
		if _, seen := containers[m.Container]; !seen {
			containers[m.Container] = len(containers)
		}
		list := "volumeMounts"
		if m.Device {
			list = "volumeDevices"
		}
		list = fmt.Sprintf("spec.containers[%d].%s", containers[m.Container], list)
		fields[i] = index(list, counts[list])
		counts[list]++
	}
	return fields
}

func (c *checker) mounts(mounts []api.Mount, volumes map[string]api.WorkloadVolume) {
	type place struct{ container, path string }
	taken, asDevice := map[place]bool{}, map[string]bool{}
	for i, field := range MountFields(mounts) {
		m := &mounts[i]
		c.optionalName(field[:strings.LastIndex(field, ".")]+".name", m.Container, dnsLabel)
		volume, listed := volumes[m.Volume]
		wasDevice, used := asDevice[m.Volume]
		switch {
		case m.Volume == "":
			c.fail(field+".name", "is required")
		case !listed:
			c.fail(field+".name", "there is no volume %.64q; add it to spec.volumes", m.Volume)
		case m.Device && volume.Claim == "":
			c.fail(field+".name", "volume %q is not a claim, and only a claim can be a raw device; move it to volumeMounts", m.Volume)
		case m.Device && m.SubPath != "":
			c.fail(field+".subPath", "a raw device has no subPath; remove it")
		case used && wasDevice != m.Device:
			c.fail(field+".name", "volume %q is in both volumeMounts and volumeDevices; keep one", m.Volume)
		}
		asDevice[m.Volume] = m.Device
		if m.SubPath != "" {
			m.SubPath = c.relativePath(field+".subPath", m.SubPath)
		}
		pathField := field + ".mountPath"
		if m.Device {
			pathField = field + ".devicePath"
		}
		c.absolutePath(pathField, m.Path)
		if c.err != nil {
			return
		}
		m.Path = path.Clean(m.Path)
		switch {
		case m.Path == "/":
			c.fail(pathField, "a volume cannot cover the root directory; give a path beneath it")
		case taken[place{m.Container, m.Path}]:
			c.fail(pathField, "%.256q is the path of another mount; choose another", m.Path)
		}
		taken[place{m.Container, m.Path}] = true
	}
}
