package manifest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const (
	// volumeAt5 and mountAt9 are followed by a line of that number.
	volumeAt5 = podHead + "spec:\n  volumes: "
	mountAt9  = volumeAt5 + "[{name: a, emptyDir: {}}]\n  containers: [{name: idle}]\n  initContainers:\n  - name: c\n    "
	password  = "hunter2"
)

// refusals pairs a manifest with the start of its error. No error may show the password.
var refusals = [][2]string{
	{podHead + "spec:\n  volume: []", "f:5: workload x: spec.volume: unknown field; did you mean volumes?"},
	{podHead + "spec:\n  Containers: []", "f:5: workload x: spec.Containers: unknown field; did you mean containers?"},
	{podHead + "spec:\n  fsGroup: 1", "f:5: workload x: spec.fsGroup: unknown field here"},
	{podHead + "spec:\n  template: {spec: {}}", "f:5: workload x: spec.template: is not supported"},
	{podHead + "spec:\n  securityContext: {fs_group: 1}", "f:5: workload x: spec.securityContext.fs_group: unknown field; did you mean fsGroup?"},
	{podHead + "spec:\n  securityContext: {fsGroup: -1}", "f:5: workload x: spec.securityContext.fsGroup: must be a whole number"},
	{podHead + "volumes: []", "f:4: workload x: volumes: unknown field"},
	{podHead, "f:1: workload x: spec: is required"},
	{volumeAt5 + "{name: a}", "f:5: workload x: spec.volumes: must be a list"},
	{volumeAt5 + "[{name: a}]", "f:5: workload x: spec.volumes[0]: has no source"},
	{volumeAt5 + "[{name: a, emptyDir: {}, hostPath: {path: /a}}]", "f:5: workload x: spec.volumes[0]: has 2 sources"},
	{volumeAt5 + "[{name: a, emptydir: {}}]", "f:5: workload x: spec.volumes[0].emptydir: unknown field; did you mean emptyDir?"},
	{volumeAt5 + "[{name: a, projected: {}}]", "f:5: workload x: spec.volumes[0].projected: belay has no projected volumes"},
	{volumeAt5 + "[{name: kube-api-access-a, projected: {}}]", "f:5: workload x: spec.volumes[0].projected: belay has no"},
	{volumeAt5 + "[{name: a, emptyDir: {medium: HugePages}}]", "f:5: workload x: spec.volumes[0].emptyDir.medium: \"HugePages\" is not supported"},
	{volumeAt5 + "[{name: a, secret: {secretName: s, defaultMode: 644}}]", "f:5: workload x: spec.volumes[0].secret.defaultMode: 644 is more than 0777"},
	{volumeAt5 + "[{name: a, persistentVolumeClaim: {claimName: c, readOnly: ro}}]", "f:5: workload x: spec.volumes[0].persistentVolumeClaim.readOnly: must be true or false"},
	{volumeAt5 + "\n  - {name: kube-api-access-a, projected: {sources: [serviceAccountToken: {}]}}\n  - {name: A, emptyDir: {}}", "f:7: workload x: spec.volumes[1].name: \"A\" is not a valid name"},
	{mountAt9 + "volumeMount: []", "f:9: workload x: spec.initContainers[0].volumeMount: unknown field; did you mean volumeMounts?"},
	{mountAt9 + "volumes: []", "f:9: workload x: spec.initContainers[0].volumes: unknown field here"},
	{mountAt9 + "volumeMounts: [{name: b, mountPath: /a}]", "f:9: workload x: spec.initContainers[0].volumeMounts[0].name: there is no volume"},
	{mountAt9 + "volumeMounts:\n    - name: a\n      mountPath: /a\n      subPath: ../b", "f:12: workload x: spec.initContainers[0].volumeMounts[0].subPath: \"../b\" contains"},
	{mountAt9 + "volumeMounts: [{name: a, mountPath: /a, subPathExpr: $(A)}]", "f:9: workload x: spec.initContainers[0].volumeMounts[0].subPathExpr: is not supported"},
	{mountAt9 + "volumeMounts: [{name: a, mountPath: /a, mountPropagation: rshared}]", "f:9: workload x: spec.initContainers[0].volumeMounts[0].mountPropagation:"},
	{mountAt9 + "volumeMounts: [{name: a, mountPath: /a, recursiveReadOnly: Enabled}]", "f:9: workload x: spec.initContainers[0].volumeMounts[0].recursiveReadOnly:"},
	{mountAt9 + "volumeMounts: &m [{name: a, mountPath: /a}]\n    securityContext: {seLinuxOptions: {level: s1}}\n  - {name: d, volumeMounts: *m, securityContext: {seLinuxOptions: {level: s2}}}",
		"f:11: workload x: spec.initContainers[1].securityContext.seLinuxOptions: gives volumes the label"},
	{claimHead + "spec:\n  resources:\n    requests:\n      storage: 10GB", "f:7: claim x: spec.resources.requests.storage: \"10GB\" is not a size"},
	{claimHead + "spec: {resources: {requests: {storage: 0}}}", "f:4: claim x: spec.resources.requests.storage: must be more than zero"},
	{claimHead + "spec: {resources: {limits: {storage: 1Gi}}}", "f:4: claim x: spec.resources.requests.storage: is required"},
	{claimHead + "spec: {dataSource: {name: a}}", "f:4: claim x: spec.dataSource: is not supported"},
	{claimHead + "spec: {selector: {matchLabels: {a b: c}}}", "f:4: claim x: spec.selector.matchLabels: \"a b\" is not a valid name"},
	{volumeHead + "spec: {iscsi: {}}", "f:4: volume x: spec.iscsi: belay has no iscsi volumes"},
	{volumeHead + "spec:\n  local: {path: /a}\n  persistentVolumeReclaimPolicy: Recycle", "f:6: volume x: spec.persistentVolumeReclaimPolicy: \"Recycle\" is not supported"},
	{volumeHead + "spec:\n  csi:\n    driver: a", "f:5: volume x: spec.csi.volumeHandle: is required"},
	{volumeHead + "spec: {nodeAffinity: {required: {}}}", "f:4: volume x: spec.nodeAffinity.required.nodeSelectorTerms: is empty"},
	{classHead + "provisioner: a\nparameters:\n  a: b\n  csi.storage.k8s.io/fsType: xfs", "f:7: class x: parameters[csi.storage.k8s.io/fsType]: unknown parameter; did you mean csi.storage.k8s.io/fstype?"},
	{classHead + "provisioner: a\nparameters:\n  csi.storage.k8s.io/secret-name: ${a}", "f:6: class x: parameters[csi.storage.k8s.io/secret-name]: \"${a}\" has an unknown variable"},
	{classHead + "provisioner: disk\nparameters:\n  fsType: vfat", "f:6: class x: parameters[fsType]: \"vfat\" is not supported"},
	{driverHead + "spec: {tokenRequests: [{audience: a}]}", "f:4: driver x: spec.tokenRequests: is not supported"},
	{configHead + "data: {a: b}\nbinaryData: {a: Yg==}", "f:5: configmap x: binaryData[a]: is in data too"},

	{secretHead + "data:\n  a: hunter2", "f:5: secret x: data[a]: is not base64"},
	{secretHead + "stringData: hunter2", "f:4: secret x: stringData: must be a mapping"},
	{secretHead + "stringData:\n  a: [hunter2]", "f:5: secret x: stringData[a]: must be a single value"},
	{secretHead + "stringData:\n  a: *hunter2", "f:5: an alias names no anchor"},
	{secretHead + "stringData:\n  a: !hunter2", "f:5: secret x: stringData[a]: is a YAML tag"},
	{secretHead + "stringData:\n  a: &hunter2", "f:5: secret x: stringData[a]: is a YAML tag"},
	{secretHead + "stringData: {\n  a:hunter2}", "f:5: secret x: stringData: has a key that is not valid"},
	{secretHead + "stringData: {a:hunter2, a:hunter2}", "f:4: a:...: is already set"},
	{secretHead + "stringData:\n  a: " + strings.Repeat(password, 150_000), "f:4: secret x: stringData: holds more than 1 MiB"},
	{"{\"kind\": \"Secret\",\n\"data\": hunter2 \"\"}}", "f:2: not valid JSON"},
	{"password=hunter2", "f:1: this is not a manifest"},

	{"apiVersion: v1\nkind: pod", "f:2: kind: \"pod\" is not a kind; did you mean Pod?"},
	{"apiVersion: v1\nkind: PVC", "f:2: kind: \"PVC\" is not a kind; did you mean PersistentVolumeClaim?"},
	{"apiVersion: v1\nkind: StorageClass", "f:1: apiVersion: must be storage.k8s.io/v1"},
	{"replicas: 1", "f:1: kind: is required"},
	{"kind: List\nitem: []", "f:2: item: unknown field; did you mean items?"},
	{"apiVersion: v1\nkind: Pod\nmetdata: {name: a}", "f:3: metdata: unknown field; did you mean metadata?"},
	{"apiVersion: v1\nkind: Pod\nmetadata:\n  name: ../a", "f:4: workload ../a: metadata.name: \"../a\" is not a valid name"},
	{"apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  namespce: b", "f:5: workload a: metadata.namespce: unknown field; did you mean namespace?"},
	{podHead + podHead, "f:4: apiVersion: is already set on line 1; put a line of ---"},
	{configHead + "---\n" + configHead + "data: {a: b}", "f:7: configmap x: metadata.name: is declared twice, in different ways; remove or rename one (the first is at f:3)"},
	{podHead + "spec:\n\tvolumes: []", "f:5: not valid YAML: found character that cannot start any token; indent line 5 with spaces"},
	{"```yaml\n" + podHead, "f:1: not valid YAML: found character that cannot start any token; remove the ```"},
	{"kind:\u00A0Pod\nspec: {}", "f:2: not valid YAML: mapping values are not allowed in this context; replace the no-break space on line 1"},
	{"kind: \uFF30\uFF4F\uFF44", `f:1: kind: "\uff30\uff4f\uff44" is not a kind`},
	{volumeAt5 + "[" + strings.Repeat("{},", maxEntries+1) + "]", "f:5: workload x: spec.volumes: has more than the limit of 10000 entries"},
	{"kind: {{ .Kind }}", "f:1: a key is not plain text"},
	{"{\"kind\": \"Pod\",\n\"a\": [", "f:2: not valid JSON: the file ends too soon"},
	{"a: b\nc: \xe9", "f:2: the line has a control character, or is not UTF-8"},
	{"\xff\xfea\x00\x00\xd8a\x00", "f:1: the text is not valid UTF-16"},

	{strings.Repeat("#", maxFileSize+1), "f: the file is larger than the limit of 4Mi"},
	{strings.Repeat("[", 20_000), "f:1: values are nested more than 100 deep"},
	{strings.Repeat("[", 200) + strings.Repeat("]", 200), "f:1: values are nested more than 100 deep"},
	{strings.Repeat(`{"a":`, 200), "f:1: values are nested more than 100 deep"},
	{"a: &a [*a]", "f:1: values are nested more than 100 deep"},
	{aliasBomb(), "f:5: aliases expand to more than the limit of 4Mi"},
	{"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 100) + "]", "f:2: aliases expand to more than the limit"},
}

func aliasBomb() string {
	text := "a0: &a0 [x,x,x,x,x,x,x,x,x,x]\n"
	for i := range 12 {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	return text
}

func TestRefusalsNameFileLineAndFieldButNoSecret(t *testing.T) {
	for _, c := range refusals {
		set, err := Parse("f", []byte(c[0]), "")
		refusal, typed := errors.AsType[*api.Error](err)
		if set != nil || !typed || refusal.Code != api.CodeInvalid || !strings.HasPrefix(err.Error(), c[1]) || strings.Contains(err.Error(), password) {
			t.Errorf("%.200q:\n got %.300v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestLocateFindsTheLineOfARefusedChange(t *testing.T) {
	set := mustParse(t, mountAt9+"volumeMounts:\n    - {name: a, mountPath: /a}\n    - {name: a, mountPath: /b}")
	workload := set.Objects.Workloads[0]
	refusal := &api.Error{Ref: workload.Ref(api.KindWorkload), Field: validate.MountFields(workload.Spec.Mounts)[1], Message: "cannot change"}

	err := set.Locate(fmt.Errorf("apply: %w", refusal))
	const field = "spec.initContainers[0].volumeMounts[1]"
	if want := "f:11: apply: workload x: " + field + ": cannot change"; !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	if got, ok := errors.AsType[*api.Error](err); !ok || got.Field != field || !errors.Is(err, refusal) {
		t.Errorf("the refusal is lost in %#v", err)
	}
	for _, other := range []error{nil, errEmpty, &api.Error{Ref: api.Ref{Kind: api.KindClaim, Name: "x"}}} {
		equal(t, set.Locate(other), other)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(cluster(f)))
	for _, text := range spellings(f) {
		f.Add([]byte(text))
	}
	for _, c := range refusals {
		if len(c[0]) < 1<<12 {
			f.Add([]byte(c[0]))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := Parse("f", data, "")
		if err != nil {
			_, typed := errors.AsType[*api.Error](err)
			if !typed && !errors.Is(err, errEmpty) || !strings.HasPrefix(err.Error(), "f:") || strings.ContainsFunc(err.Error(), isControl) {
				t.Fatalf("malformed error %q", err)
			}
			return
		}
		for _, ref := range set.Objects.Refs() {
			if strings.ContainsAny(ref.Namespace+ref.Name, "/\x00") || strings.Trim(ref.Name, ".") == "" {
				t.Errorf("unsafe name %q", ref)
			}
		}
		// The server must see, and accept, just what was read.
		received := overTheWire(t, set.Objects)
		if err := validate.Objects(&received); err != nil {
			t.Fatal(err)
		}
		equal(t, received, set.Objects)
	})
}
