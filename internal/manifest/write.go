package manifest

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// Write returns the manifests that declare objects, given as the API shows them.
// What cannot be applied again gets a comment in its place. A secret is always left
// out, so that no tool can blank its values by applying the output.
func Write(objects api.Objects) (string, error) {
	var w writer
	each(&w, api.KindDriver, objects.Drivers, writeDriver)
	each(&w, api.KindClass, objects.Classes, writeClass)
	each(&w, api.KindSecret, objects.Secrets, writeSecret)
	each(&w, api.KindConfigMap, objects.ConfigMaps, writeConfigMap)
	each(&w, api.KindVolume, objects.Volumes, writeVolume)
	each(&w, api.KindClaim, objects.Claims, writeClaim)
	each(&w, api.KindWorkload, objects.Workloads, writePod)
	return w.String(), w.err
}

type writer struct {
	strings.Builder
	err error
}

// document is one object's manifest, less its header.
type document struct {
	api.Meta
	labels, annotations map[string]string
	fields              []field
	// leftOut says why there is to be no manifest.
	leftOut string
}

// annotate adds an annotation that stands for a field of the spec, unless it is empty.
func (d *document) annotate(key, text string) {
	if text != "" {
		d.annotations = with(maps.Clone(d.annotations), key, text)
	}
}

func each[T any](w *writer, kind api.Kind, objects []T, write func(T) document) {
	for _, object := range objects {
		w.err = cmp.Or(w.err, w.add(kind, write(object)))
	}
}

func (w *writer) add(kind api.Kind, d document) error {
	switch {
	case !d.Deleted.IsZero():
		d.leftOut = "it is being deleted"
	case d.Created.IsZero():
		d.leftOut = "no manifest declared it"
	}
	if d.leftOut != "" {
		fmt.Fprintf(w, "# %s is left out: %s.\n", d.Ref(kind), d.leftOut)
		return nil
	}
	t := translators[slices.IndexFunc(translators, func(t translator) bool { return t.as == kind })]
	metadata := mapping(field{"name", scalar(d.Name)}, field{"namespace", textOf(d.Namespace)},
		field{"labels", entriesOf(d.labels)}, field{"annotations", entriesOf(d.annotations)})
	head := []field{{"apiVersion", scalar(t.apiVersion)}, {"kind", scalar(t.kind)}, {"metadata", metadata}}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := cmp.Or(encoder.Encode(mapping(append(head, d.fields...)...)), encoder.Close()); err != nil {
		return fmt.Errorf("write the manifest of %s: %w", d.Ref(kind), err)
	}
	w.WriteString("---\n")
	if kind != api.KindConfigMap && strings.Contains(text.String(), scrub.Masked) {
		w.WriteString("# " + scrub.Masked + " hides a secret. Applying this keeps the stored one; where there is none, put the secret in first.\n")
	}
	// The encoder lets through some characters that a terminal would obey. They are all in quotes.
	for _, r := range text.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			w.WriteRune(r)
		} else {
			w.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return nil
}

func writeSecret(secret api.Data) document {
	keys := strings.Join(slices.Sorted(maps.Keys(secret.Values)), ", ")
	return document{Meta: secret.Meta, leftOut: "belay never prints a secret's values (its keys are " + cmp.Or(keys, "none") + ")"}
}

func writeConfigMap(config api.Data) document {
	plain, binary := map[string]string{}, map[string]string{}
	for key, value := range config.Values {
		if utf8.Valid(value) {
			plain[key] = string(value)
		} else {
			binary[key] = base64.StdEncoding.EncodeToString(value)
		}
	}
	return document{Meta: config.Meta, fields: []field{{"immutable", flagOf(config.Immutable)}, {"data", entriesOf(plain)}, {"binaryData", entriesOf(binary)}}}
}

func writeDriver(driver api.Driver) document {
	spec := driver.Spec
	var modes []string
	if !spec.NoPersistent {
		modes = append(modes, "Persistent")
	}
	if !spec.NoInline {
		modes = append(modes, "Ephemeral")
	}
	return document{Meta: driver.Meta, fields: []field{{"spec", mapping(
		field{"attachRequired", boolean(!spec.SkipAttach)}, field{"podInfoOnMount", flagOf(spec.PodInfo)},
		field{"volumeLifecycleModes", textsOf(modes)}, field{"fsGroupPolicy", textOf(spec.FSGroupPolicy)},
		field{"requiresRepublish", flagOf(spec.Republish)}, field{"seLinuxMount", flagOf(spec.SELinuxMount)},
	)}}}
}

func writeClass(class api.Class) document {
	spec := class.Spec
	parameters := maps.Clone(spec.Parameters)
	if spec.FSType != "" {
		parameters = with(parameters, validate.ReservedPrefix+"fstype", spec.FSType)
	}
	for _, step := range validate.SecretSteps(&spec.Secrets) {
		if step.Ref.Name != "" {
			parameters = with(with(parameters, step.Parameter+"-name", step.Ref.Name), step.Parameter+"-namespace", step.Ref.Namespace)
		}
	}
	d := document{Meta: class.Meta, labels: class.Labels, annotations: class.Annotations, fields: []field{
		{"provisioner", scalar(cmp.Or(spec.Driver, noProvisioner))},
		{"parameters", entriesOf(parameters)},
		{"reclaimPolicy", textOf(cmp.Or(spec.Reclaim, api.Retain))},
		{"mountOptions", textsOf(spec.MountOptions)},
		{"allowVolumeExpansion", boolean(!spec.NoExpansion)},
		{"volumeBindingMode", when(spec.WaitForWorkload, scalar("WaitForFirstConsumer"))},
		{"allowedTopologies", listOf(spec.Topology, func(term []api.Requirement) *yaml.Node {
			return mapping(field{"matchLabelExpressions", listOf(term, func(r api.Requirement) *yaml.Node {
				return mapping(field{"key", scalar(r.Key)}, field{"values", textsOf(r.Values)})
			})})
		})},
	}}
	if spec.Default {
		d.annotate(defaultClass, "true")
	}
	if spec.HideNames {
		d.annotate(sendNames, "false")
	}
	return d
}

// writeClaim names the class that the claim was given, since another host may have
// another default. It names a volume only if the claim did, so that there it gets its own.
func writeClaim(claim api.Claim) document {
	spec, class := claim.Spec, textOf(claim.Status.Class)
	if spec.Class != nil {
		class = scalar(*spec.Class)
	}
	return document{Meta: claim.Meta, labels: claim.Labels, annotations: claim.Annotations, fields: []field{{"spec", evenEmpty(mapping(
		field{"storageClassName", class},
		field{"accessModes", textsOf(spec.AccessModes)},
		field{"resources", mapping(field{"requests", mapping(field{"storage", sizeOf(spec.Size)})})},
		field{"volumeMode", when(spec.Block, scalar("Block"))},
		field{"volumeName", textOf(spec.Volume)},
		field{"selector", mapping(field{"matchExpressions", writeRequirements(spec.Selector)})},
	))}}}
}

func writeRequirements(requirements []api.Requirement) *yaml.Node {
	return listOf(requirements, func(r api.Requirement) *yaml.Node {
		return mapping(field{"key", scalar(r.Key)}, field{"operator", scalar(r.Operator)}, field{"values", textsOf(r.Values)})
	})
}

// writeVolume names the volume's claim, so that on another host no other is given its data.
func writeVolume(volume api.Volume) document {
	spec := volume.Spec
	terms := listOf(spec.Topology, func(term []api.Requirement) *yaml.Node {
		return mapping(field{"matchExpressions", writeRequirements(term)})
	})
	d := document{Meta: volume.Meta, labels: volume.Labels, annotations: volume.Annotations, fields: []field{{"spec", mapping(
		field{"storageClassName", textOf(spec.Class)},
		field{"capacity", mapping(field{"storage", sizeOf(spec.Size)})},
		field{"accessModes", textsOf(spec.AccessModes)},
		field{"volumeMode", when(spec.Block, scalar("Block"))},
		field{"mountOptions", textsOf(spec.MountOptions)},
		field{"persistentVolumeReclaimPolicy", textOf(spec.Reclaim)},
		field{"claimRef", writeRef(cmp.Or(spec.ReservedFor, volume.Status.Claim))},
		field{"nodeAffinity", mapping(field{"required", mapping(field{"nodeSelectorTerms", terms})})},
		field{"hostPath", writeHostPath(spec.HostPath)},
		field{"local", mapping(field{"path", textOf(spec.Local)})},
		field{"nfs", writeNFS(spec.NFS, spec.ReadOnly)},
		field{"csi", writeCSI(spec)},
	)}}}
	if spec.RequireMount {
		d.annotate(requireMount, "true")
	}
	if csi := spec.CSI; csi != nil {
		d.annotate(deletionSecret+"name", csi.Secrets.Provision.Name)
		d.annotate(deletionSecret+"namespace", csi.Secrets.Provision.Namespace)
		if csi.Handle == "" {
			d.leftOut = "it has not been made yet"
		}
	}
	return d
}

func writeCSI(spec api.VolumeSpec) *yaml.Node {
	csi := spec.CSI
	if csi == nil {
		return nil
	}
	fields := []field{
		{"driver", scalar(csi.Driver)}, {"volumeHandle", scalar(csi.Handle)}, {"fsType", textOf(spec.FSType)},
		{"readOnly", flagOf(spec.ReadOnly)}, {"volumeAttributes", entriesOf(csi.Attributes)},
	}
	for _, step := range validate.SecretSteps(&csi.Secrets) {
		if step.Ref != &csi.Secrets.Provision {
			fields = append(fields, field{step.Field, writeRef(*step.Ref)})
		}
	}
	return mapping(fields...)
}

func writeRef(ref api.Ref) *yaml.Node {
	return mapping(field{"name", textOf(ref.Name)}, field{"namespace", textOf(ref.Namespace)})
}
