package manifest

import (
	"slices"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const (
	defaultClass  = "storageclass.kubernetes.io/is-default-class"
	sendNames     = "belay/send-names"
	noProvisioner = "kubernetes.io/no-provisioner"
)

func readClass(v value, meta api.Meta) api.Objects {
	v.only(commonFields + "provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion volumeBindingMode allowedTopologies")
	isDefault := either(annotation(v, defaultClass), annotation(v, "storageclass.beta.kubernetes.io/is-default-class"))
	class := api.ClassSpec{
		Driver:          v.get("provisioner").required(),
		MountOptions:    v.get("mountOptions").texts(),
		Reclaim:         api.ReclaimPolicy(v.get("reclaimPolicy").text()),
		WaitForWorkload: v.get("volumeBindingMode").oneOf("Immediate", "WaitForFirstConsumer") == "WaitForFirstConsumer",
		Default:         isDefault.flag(),
		HideNames:       annotation(v, sendNames).oneOf("true", "false") == "false",
	}
	// Kubernetes takes an absent field for false. Here only false keeps a full volume from growing.
	if allow := v.get("allowVolumeExpansion"); allow.text() != "" {
		class.NoExpansion = !allow.flag()
	}
	if class.Driver == noProvisioner {
		class.Driver = ""
	}
	_, builtIn := builtin.Lookup(class.Driver)
	if class.Reclaim == "" && !builtIn {
		class.Reclaim = api.Delete
	}
	readParameters(&class, v.get("parameters"), builtIn)
	for _, term := range v.get("allowedTopologies").list() {
		var requirements []api.Requirement
		for _, r := range term.only("matchLabelExpressions").get("matchLabelExpressions").list() {
			r.only("key values")
			requirements = append(requirements, api.Requirement{Key: r.get("key").text(), Operator: "In", Values: r.get("values").texts()})
		}
		class.Topology = append(class.Topology, requirements)
	}
	labels, annotations := readMetadata(v)
	return api.Objects{Classes: []api.Class{{Meta: meta, Labels: labels, Annotations: annotations, Spec: class}}}
}

func readParameters(class *api.ClassSpec, v value, builtIn bool) {
	const fsTypeKey = validate.ReservedPrefix + "fstype"
	class.FSType = v.entry(fsTypeKey).text()
	reserved := []string{fsTypeKey}
	for _, step := range validate.SecretSteps(&class.Secrets) {
		name, namespace := step.Parameter+"-name", step.Parameter+"-namespace"
		*step.Ref = readRef(v.entry(name), v.entry(namespace))
		reserved = append(reserved, name, namespace)
	}
	// belay does not make the call that this secret is for.
	const modify = validate.ReservedPrefix + "controller-modify-secret"
	reserved = append(reserved, modify+"-name", modify+"-namespace")
	// These stand in for the secret of every step that names none.
	const anyName, anyNamespace = validate.ReservedPrefix + "secret-name", validate.ReservedPrefix + "secret-namespace"
	reserved = append(reserved, anyName, anyNamespace)
	for _, step := range validate.SecretSteps(&class.Secrets) {
		if fallback := readRef(v.entry(anyName), v.entry(anyNamespace)); *step.Ref == (api.Ref{}) && fallback != (api.Ref{}) {
			*step.Ref = fallback
			v.entry(anyName).standsFor("parameters[" + step.Parameter + "-name]")
			v.entry(anyNamespace).standsFor("parameters[" + step.Parameter + "-namespace]")
		}
	}
	for key, entry := range v.entries() {
		if slices.Contains(reserved, key) {
			continue
		}
		if meant := nearest(key, reserved); meant != "" {
			entry.fail("unknown parameter; did you mean %s?", meant)
		}
		// The older spelling is also the driver's to see, as in Kubernetes.
		if strings.EqualFold(key, "fstype") {
			if class.FSType != "" && class.FSType != entry.text() {
				entry.fail("another parameter names a different filesystem; keep only %s", fsTypeKey)
			}
			class.FSType = entry.text()
			entry.standsFor("parameters[" + fsTypeKey + "]")
			if builtIn {
				continue
			}
		}
		if class.Parameters == nil {
			class.Parameters = map[string]string{}
		}
		class.Parameters[key] = entry.text()
	}
}

func readDriver(v value, meta api.Meta) api.Objects {
	spec := v.only(commonFields + "spec").get("spec")
	spec.only("attachRequired podInfoOnMount volumeLifecycleModes fsGroupPolicy requiresRepublish seLinuxMount tokenRequests " +
		"storageCapacity nodeAllocatableUpdatePeriodSeconds serviceAccountTokenInSecrets preventPodSchedulingIfMissing")
	spec.get("tokenRequests").unsupported("belay has no service account tokens to give, so pass credentials in a secret")
	var modes []string
	for _, mode := range spec.get("volumeLifecycleModes").list() {
		modes = append(modes, mode.oneOf("Persistent", "Ephemeral"))
	}
	attach := spec.get("attachRequired")
	return api.Objects{Drivers: []api.Driver{{Meta: meta, Spec: api.DriverSpec{
		SkipAttach:    attach.text() != "" && !attach.flag(),
		PodInfo:       spec.get("podInfoOnMount").flag(),
		Republish:     spec.get("requiresRepublish").flag(),
		SELinuxMount:  spec.get("seLinuxMount").flag(),
		FSGroupPolicy: spec.get("fsGroupPolicy").text(),
		NoInline:      !slices.Contains(modes, "Ephemeral"),
		NoPersistent:  len(modes) > 0 && !slices.Contains(modes, "Persistent"),
	}}}}
}
