package manifest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
)

const (
	podSources    = "persistentVolumeClaim emptyDir hostPath nfs secret configMap csi"
	volumeSources = "csi hostPath local nfs"
	// otherSources are the kinds of volume that Kubernetes has and belay lacks.
	otherSources = "projected downwardAPI ephemeral image gitRepo iscsi fc rbd cephfs glusterfs flexVolume flocker cinder quobyte " +
		"awsElasticBlockStore gcePersistentDisk azureDisk azureFile vsphereVolume photonPersistentDisk portworxVolume scaleIO storageos"
)

const useGroup = "remove it, and use fsGroup to give a group access"

func refuseOtherSources(v value, supported string) {
	for kind := range strings.FieldsSeq(otherSources) {
		if source := v.get(kind); source.node != nil {
			source.fail("belay has no %s volumes; use one of %s", kind, strings.ReplaceAll(supported, " ", ", "))
		}
	}
}

func (p *pod) readVolumes(volumes value) {
	for _, v := range volumes.list() {
		if name := v.get("name").text(); isInjectedToken(name, v) {
			p.omitted[name] = true
			v.notice("%s: left out volume %s and its mounts: Kubernetes adds it for access to its own API", v.ref, showKey(name))
			continue
		}
		v.standsFor(fmt.Sprintf("spec.volumes[%d]", len(p.Volumes)))
		p.Volumes = append(p.Volumes, readPodVolume(v))
	}
}

func isInjectedToken(name string, v value) bool {
	return strings.HasPrefix(name, "kube-api-access-") &&
		slices.ContainsFunc(v.get("projected").get("sources").list(), func(source value) bool { return source.get("serviceAccountToken").present() })
}

func readPodVolume(v value) api.WorkloadVolume {
	refuseOtherSources(v, podSources)
	v.only("name " + podSources)
	volume := api.WorkloadVolume{Name: v.get("name").text()}
	if claim := v.get("persistentVolumeClaim"); claim.present() {
		claim.only("claimName readOnly")
		volume.Claim, volume.ReadOnly = claim.get("claimName").required(), claim.get("readOnly").flag()
	}
	volume.HostPath = readHostPath(v.get("hostPath"))
	if nfs := v.get("nfs"); nfs.present() {
		volume.NFS, volume.ReadOnly = readNFS(nfs)
	}
	volume.Secret = readFiles(v.get("secret"), "secretName")
	volume.ConfigMap = readFiles(v.get("configMap"), "name")
	if csi := v.get("csi"); csi.present() {
		csi.only("driver readOnly fsType volumeAttributes nodePublishSecretRef")
		volume.ReadOnly = csi.get("readOnly").flag()
		volume.CSI = &api.InlineCSI{
			Driver:     csi.get("driver").text(),
			FSType:     csi.get("fsType").text(),
			Attributes: csi.get("volumeAttributes").textMap(),
			Secret:     csi.get("nodePublishSecretRef").only("name").get("name").text(),
		}
	}
	// Kubernetes makes a volume with no source an emptyDir. belay requires that to be written,
	// or a file that was cut short would put a database on scratch space.
	if dir := v.get("emptyDir"); dir.present() || dir.node != nil && volume == (api.WorkloadVolume{Name: volume.Name}) {
		dir.only("medium sizeLimit mode")
		dir.get("mode").unsupported(useGroup)
		volume.EmptyDir = &api.EmptyDir{Memory: dir.get("medium").oneOf("Memory") != "", Size: dir.get("sizeLimit").size()}
	}
	return volume
}

func readHostPath(v value) *api.HostPath {
	if !v.present() {
		return nil
	}
	v.only("path type")
	return &api.HostPath{Path: nodePath(v.get("path")), Type: v.get("type").text()}
}

// nodePath drops the final slash that people often give a directory.
func nodePath(v value) string {
	name := v.required()
	if len(name) > 1 {
		return strings.TrimSuffix(name, "/")
	}
	return name
}

func readNFS(v value) (source *api.NFS, readOnly bool) {
	v.only("server path readOnly")
	return &api.NFS{Server: v.get("server").required(), Path: v.get("path").text()}, v.get("readOnly").flag()
}

func readFiles(v value, nameField string) *api.Files {
	if !v.present() {
		return nil
	}
	v.only(nameField + " items defaultMode optional defaultUser").get("defaultUser").unsupported(useGroup)
	files := &api.Files{Name: v.get(nameField).text(), Mode: readMode(v.get("defaultMode")), Optional: v.get("optional").flag()}
	for _, item := range v.get("items").list() {
		item.only("key path mode user").get("user").unsupported(useGroup)
		files.Items = append(files.Items, api.FileItem{Key: item.get("key").text(), Path: item.get("path").text(), Mode: readMode(item.get("mode"))})
	}
	return files
}

func readMode(v value) *uint32 {
	if n := v.number(); n != nil {
		return new(uint32(*n))
	}
	return nil
}
