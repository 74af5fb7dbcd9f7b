package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const noAttributesClass = "remove it, and put the parameters in a StorageClass"

// deletionSecret starts the two annotations that name the secret for deleting a volume.
const deletionSecret = "volume.kubernetes.io/provisioner-deletion-secret-"

func readClaim(v value, meta api.Meta) api.Objects {
	spec := specOf(v)
	spec.only("accessModes resources storageClassName volumeMode volumeName selector dataSource dataSourceRef volumeAttributesClassName")
	for _, field := range []string{"dataSource", "dataSourceRef"} {
		spec.get(field).unsupported("belay cannot clone or restore a volume, so remove it and copy the data in")
	}
	spec.get("volumeAttributesClassName").unsupported(noAttributesClass)
	annotation(v, requireMount).unsupported("put it on the Pod or the PersistentVolume")
	resources := spec.get("resources").only("requests limits")
	claim := api.ClaimSpec{
		Size:        readStorage(resources.get("requests")),
		AccessModes: readAccessModes(spec),
		Block:       isBlock(spec),
		Volume:      spec.get("volumeName").text(),
		Selector:    readSelector(spec.get("selector")),
	}
	if limit := readStorage(resources.get("limits")); limit != 0 && claim.Size == 0 {
		resources.get("requests").get("storage").fail("is required, since belay sizes a volume by its request and not by its limit")
	}
	if class := className(v); class.present() {
		claim.Class = new(class.text())
	}
	labels, annotations := readMetadata(v)
	return api.Objects{Claims: []api.Claim{{Meta: meta, Labels: labels, Annotations: readOwner(v, annotations), Spec: claim}}}
}

func readStorage(resources value) int64 {
	storage := resources.only("storage").get("storage")
	size := storage.size()
	if storage.present() && size == 0 {
		storage.fail("must be more than zero; give a size such as 10Gi")
	}
	return size
}

func readAccessModes(spec value) []api.AccessMode {
	var modes []api.AccessMode
	for _, mode := range spec.get("accessModes").texts() {
		modes = append(modes, api.AccessMode(mode))
	}
	return modes
}

func isBlock(spec value) bool { return spec.get("volumeMode").oneOf("Filesystem", "Block") == "Block" }

// className prefers the older annotation to the field, as Kubernetes does.
func className(object value) value {
	class := either(annotation(object, "volume.beta.kubernetes.io/storage-class"), object.get("spec").get("storageClassName"))
	class.standsFor("spec.storageClassName")
	return class
}

func readSelector(v value) []api.Requirement {
	v.only("matchLabels matchExpressions")
	selector := readRequirements(v.get("matchExpressions"))
	// Sorted, so that the order of the keys is not taken for a change.
	var labels []api.Requirement
	for key, label := range v.get("matchLabels").entries() {
		labels = append(labels, api.Requirement{Key: key, Operator: "In", Values: []string{label.text()}})
	}
	slices.SortFunc(labels, func(a, b api.Requirement) int { return strings.Compare(a.Key, b.Key) })
	for i := range labels {
		field := fmt.Sprintf("spec.selector.matchExpressions[%d]", len(selector)+i)
		v.get("matchLabels").standsFor(field + ".key")
		v.get("matchLabels").standsFor(field + ".values[0]")
	}
	return append(selector, labels...)
}

func readRequirements(v value) []api.Requirement {
	var requirements []api.Requirement
	for _, r := range v.list() {
		r.only("key operator values")
		requirements = append(requirements, api.Requirement{Key: r.get("key").text(), Operator: r.get("operator").text(), Values: r.get("values").texts()})
	}
	return requirements
}

func readVolume(v value, meta api.Meta) api.Objects {
	spec := specOf(v)
	refuseOtherSources(spec, volumeSources)
	spec.only(volumeSources + " capacity accessModes claimRef persistentVolumeReclaimPolicy storageClassName mountOptions volumeMode nodeAffinity volumeAttributesClassName")
	spec.get("volumeAttributesClassName").unsupported(noAttributesClass)
	annotation(v, "volume.beta.kubernetes.io/mount-options").unsupported("list the options in spec.mountOptions")
	claim := spec.get("claimRef").only("name namespace kind apiVersion uid resourceVersion fieldPath")
	volume := api.VolumeSpec{
		Class:        className(v).text(),
		Size:         readStorage(spec.get("capacity")),
		AccessModes:  readAccessModes(spec),
		Block:        isBlock(spec),
		MountOptions: spec.get("mountOptions").texts(),
		Reclaim:      api.ReclaimPolicy(spec.get("persistentVolumeReclaimPolicy").text()),
		Topology:     readNodeAffinity(spec.get("nodeAffinity")),
		ReservedFor:  readRef(claim.get("name"), claim.get("namespace")),
		HostPath:     readHostPath(spec.get("hostPath")),
		RequireMount: requiresMount(v),
	}
	if local := spec.get("local"); local.present() {
		// fsType is for formatting a device, which belay never does to one it is given.
		volume.Local = nodePath(local.only("path fsType").get("path"))
	}
	if nfs := spec.get("nfs"); nfs.present() {
		volume.NFS, volume.ReadOnly = readNFS(nfs)
	}
	if csi := spec.get("csi"); csi.present() {
		volume.CSI, volume.FSType, volume.ReadOnly = readCSI(v, csi), csi.get("fsType").text(), csi.get("readOnly").flag()
	}
	labels, annotations := readMetadata(v)
	return api.Objects{Volumes: []api.Volume{{Meta: meta, Labels: labels, Annotations: annotations, Spec: volume}}}
}

func readCSI(object, v value) *api.CSI {
	v.only("driver volumeHandle readOnly fsType volumeAttributes controllerPublishSecretRef nodeStageSecretRef nodePublishSecretRef controllerExpandSecretRef nodeExpandSecretRef")
	csi := &api.CSI{Driver: v.get("driver").text(), Handle: v.get("volumeHandle").text(), Attributes: v.get("volumeAttributes").textMap()}
	for _, step := range validate.SecretSteps(&csi.Secrets) {
		ref := v.get(step.Field).only("name namespace")
		name, namespace := ref.get("name"), ref.get("namespace")
		if step.Ref == &csi.Secrets.Provision {
			name, namespace = annotation(object, deletionSecret+"name"), annotation(object, deletionSecret+"namespace")
			name.standsFor(ref.field + ".name")
			namespace.standsFor(ref.field + ".namespace")
		}
		*step.Ref = readRef(name, namespace)
	}
	return csi
}

// readRef gives a name without a namespace the one that was asked for.
func readRef(name, namespace value) api.Ref {
	ref := api.Ref{Name: name.text(), Namespace: namespace.text()}
	if ref.Name != "" {
		ref.Namespace = cmp.Or(ref.Namespace, name.set.namespace)
	}
	return ref
}

func readNodeAffinity(v value) api.Topology {
	var topology api.Topology
	terms := v.only("required").get("required").only("nodeSelectorTerms").get("nodeSelectorTerms")
	for _, term := range terms.list() {
		term.only("matchExpressions matchFields").get("matchFields").unsupported("use matchExpressions with the key kubernetes.io/hostname")
		topology = append(topology, readRequirements(term.get("matchExpressions")))
	}
	if v.get("required").present() && len(topology) == 0 {
		terms.fail("is empty, which no node can meet; add a term, or remove nodeAffinity")
	}
	return topology
}
