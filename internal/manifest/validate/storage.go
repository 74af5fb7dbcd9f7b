package validate

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/model"
)

// ReservedPrefix starts the parameters of a StorageClass that are meant for the
// caller of a driver and not for the driver.
const ReservedPrefix = "csi.storage.k8s.io/"

// nameTemplate matches how drivers ask for those names, as in ${pvc.metadata.name} and {{ .PVName }}.
var nameTemplate = regexp.MustCompile(`(?i)(\$\{|\{\{)[^}]*\bpvc?(\b|name)`)

// SecretStep says where manifests name the secret of one step.
type SecretStep struct {
	// Parameter starts the two parameters of a StorageClass, which end in
	// "-name" and "-namespace".
	Parameter string
	// Field is in a PersistentVolume's spec.csi.
	Field string
	Ref   *api.Ref
}

// SecretSteps lists the steps of s, in order.
func SecretSteps(s *api.StepSecrets) []SecretStep {
	return []SecretStep{
		{ReservedPrefix + "provisioner-secret", "provisionerSecretRef", &s.Provision},
		{ReservedPrefix + "controller-publish-secret", "controllerPublishSecretRef", &s.Attach},
		{ReservedPrefix + "node-stage-secret", "nodeStageSecretRef", &s.Stage},
		{ReservedPrefix + "node-publish-secret", "nodePublishSecretRef", &s.Publish},
		{ReservedPrefix + "controller-expand-secret", "controllerExpandSecretRef", &s.Expand},
		{ReservedPrefix + "node-expand-secret", "nodeExpandSecretRef", &s.NodeExpand},
	}
}

func (c *checker) claim(claim *api.Claim) {
	c.meta(&claim.Meta)
	c.metadata(claim.Labels, claim.Annotations)
	spec := &claim.Spec
	if spec.Class != nil {
		c.optionalName("spec.storageClassName", *spec.Class, subdomain)
	}
	c.size("spec.resources.requests.storage", spec.Size)
	c.accessModes(&spec.AccessModes)
	c.optionalName("spec.volumeName", spec.Volume, subdomain)
	c.requirements("spec.selector.matchExpressions", spec.Selector)
}

func (c *checker) accessModes(modes *[]api.AccessMode) {
	const field = "spec.accessModes"
	if len(*modes) == 0 {
		*modes = []api.AccessMode{api.ReadWriteOnce}
	}
	for i, mode := range *modes {
		oneOf(c, index(field, i), mode, api.ReadWriteOnce, api.ReadWriteOncePod, api.ReadOnlyMany, api.ReadWriteMany)
	}
	if distinct := modeSet(*modes); len(distinct) > 1 && slices.Contains(distinct, api.ReadWriteOncePod) {
		c.fail(field, "ReadWriteOncePod cannot be combined with other modes; keep one or the other")
	}
}

func modeSet(modes []api.AccessMode) []api.AccessMode {
	return slices.Compact(slices.Sorted(slices.Values(modes)))
}

func (c *checker) reclaim(field string, policy *api.ReclaimPolicy) {
	if *policy == "" {
		*policy = api.Retain
	}
	oneOf(c, field, *policy, api.Retain, api.Delete)
}

func (c *checker) requirements(field string, requirements []api.Requirement) {
	for i, r := range requirements {
		at := index(field, i)
		c.name(at+".key", r.Key, labelKey)
		oneOf(c, at+".operator", r.Operator, "In", "NotIn", "Exists", "DoesNotExist")
		switch compares := r.Operator == "In" || r.Operator == "NotIn"; {
		case compares && len(r.Values) == 0:
			c.fail(at+".values", "is required with the operator %s", r.Operator)
		case !compares && len(r.Values) > 0:
			c.fail(at+".values", "the operator %s takes no values; remove them", r.Operator)
		}
		for j, value := range r.Values {
			c.text(index(at+".values", j), value, subdomain.limit)
		}
	}
}

func (c *checker) topology(field, list string, topology api.Topology) {
	for i, term := range topology {
		// Kubernetes reads an empty term as no node, and api.Topology as all.
		if len(term) == 0 {
			c.fail(index(field, i), "is empty; give it %s, or remove it", list)
		}
		c.requirements(index(field, i)+"."+list, term)
	}
}

func (c *checker) volume(v *api.Volume) {
	c.meta(&v.Meta)
	c.metadata(v.Labels, v.Annotations)
	spec := &v.Spec
	c.optionalName("spec.storageClassName", spec.Class, subdomain)
	c.size("spec.capacity.storage", spec.Size)
	c.accessModes(&spec.AccessModes)
	c.optionalName("spec.csi.fsType", spec.FSType, word)
	c.mountOptions("spec.mountOptions", spec.MountOptions)
	c.reclaim("spec.persistentVolumeReclaimPolicy", &spec.Reclaim)
	c.topology("spec.nodeAffinity.required.nodeSelectorTerms", "matchExpressions", spec.Topology)
	c.reference("spec.claimRef.name", "spec.claimRef.namespace", &spec.ReservedFor, api.KindClaim, verbatim)
	c.oneSource("spec", "csi, hostPath, local, nfs", spec.CSI != nil, spec.HostPath != nil, spec.Local != "", spec.NFS != nil)
	switch {
	case spec.CSI != nil:
		c.csi(v.Name, spec.CSI)
	case spec.HostPath != nil:
		c.hostPath("spec.hostPath", spec.HostPath)
	case spec.Local != "":
		c.nodePath("spec.local.path", spec.Local)
	case spec.NFS != nil:
		c.nfs("spec.nfs", spec.NFS)
	}
	if spec.Reclaim == api.Delete && spec.CSI == nil {
		c.fail("spec.persistentVolumeReclaimPolicy", "belay never deletes the data of a hostPath, local or nfs volume; use Retain")
	}
	if spec.RequireMount && (spec.Block || spec.HostPath == nil && spec.Local == "") {
		c.fail("metadata.annotations[belay/require-mount]", "applies only to a hostPath or local directory; remove it")
	}
	if spec.Block && (spec.HostPath != nil || spec.NFS != nil) {
		c.fail("spec.volumeMode", "a hostPath or nfs volume cannot be a raw device; use a local or csi volume")
	}
}

func (c *checker) csi(volume string, source *api.CSI) {
	// A volume that a built-in class made can be applied again, to edit it.
	if made := (source.Driver == builtin.Dir || source.Driver == builtin.Disk) && model.Provisioned(volume); !made {
		c.csiDriver("spec.csi.driver", source.Driver)
	}
	if source.Handle == "" {
		c.fail("spec.csi.volumeHandle", "is required")
	}
	c.text("spec.csi.volumeHandle", source.Handle, maxHandle)
	c.csiMap("spec.csi.volumeAttributes", source.Attributes)
	for _, step := range SecretSteps(&source.Secrets) {
		field := "spec.csi." + step.Field
		c.reference(field+".name", field+".namespace", step.Ref, api.KindSecret, verbatim)
	}
}

func (c *checker) class(class *api.Class) {
	c.meta(&class.Meta)
	c.metadata(class.Labels, class.Annotations)
	if class.Name == api.ClassDir || class.Name == api.ClassDisk {
		c.fail("metadata.name", "is a built-in class; choose another name, with provisioner: %s", class.Name)
	}
	spec := &class.Spec
	const fsType = "parameters[" + ReservedPrefix + "fstype]"
	switch spec.Driver {
	case "":
	case builtin.Dir:
		if spec.FSType != "" {
			c.fail(fsType, "a dir volume has no filesystem of its own; remove this, or use provisioner: disk")
		}
	case builtin.Disk:
		oneOf(c, fsType, spec.FSType, "", "ext4", "xfs")
	default:
		c.csiDriver("provisioner", spec.Driver)
	}
	c.optionalName(fsType, spec.FSType, word)
	c.csiMap("parameters", spec.Parameters)
	_, builtIn := builtin.Lookup(spec.Driver)
	for _, key := range slices.Sorted(maps.Keys(spec.Parameters)) {
		switch field := "parameters[" + key + "]"; {
		case builtIn:
			c.builtInParameter(field, spec.Driver, key, spec.Parameters[key])
		case strings.HasPrefix(key, ReservedPrefix):
			c.fail(field, "is reserved, and cannot be passed to a driver; remove it")
		case spec.HideNames && nameTemplate.MatchString(spec.Parameters[key]):
			c.fail(field, `needs the name of the claim or the volume, which belay/send-names: "false" keeps from the driver, `+
				"so all claims could get one directory; remove one of the two")
		}
	}
	c.mountOptions("mountOptions", spec.MountOptions)
	c.reclaim("reclaimPolicy", &spec.Reclaim)
	c.topology("allowedTopologies", "matchLabelExpressions", spec.Topology)
	for _, step := range SecretSteps(&spec.Secrets) {
		field := "parameters[" + step.Parameter
		c.reference(field+"-name]", field+"-namespace]", step.Ref, api.KindSecret, c.template)
	}
}

// template returns what a class's secret name would be for a sample claim.
func (c *checker) template(field, text string) string {
	sample := strings.NewReplacer("${pv.name}", "pv", "${pvc.name}", "pvc", "${pvc.namespace}", "namespace").Replace(text)
	if strings.Contains(sample, "$") {
		c.fail(field, "%.128q has an unknown variable; use ${pv.name}, ${pvc.name} or ${pvc.namespace}", text)
	}
	return sample
}

func (c *checker) driver(d *api.Driver) {
	c.meta(&d.Meta)
	c.csiDriver("metadata.name", d.Name)
	oneOf(c, "spec.fsGroupPolicy", d.Spec.FSGroupPolicy, "", "ReadWriteOnceWithFSType", "File", "None")
	if d.Spec.NoInline && d.Spec.NoPersistent {
		c.fail("spec.volumeLifecycleModes", "allows no volume at all; allow Persistent, Ephemeral or both")
	}
}
