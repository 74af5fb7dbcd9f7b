package manifest

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/belay-storage/belay/api"
)

// The starts of manifests, each three lines long.
const (
	podHead    = "apiVersion: v1\nkind: Pod\nmetadata: {name: x}\n"
	claimHead  = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: x}\n"
	volumeHead = "apiVersion: v1\nkind: PersistentVolume\nmetadata: {name: x}\n"
	secretHead = "apiVersion: v1\nkind: Secret\nmetadata: {name: x}\n"
	configHead = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\n"
	classHead  = "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: x}\n"
	driverHead = "apiVersion: storage.k8s.io/v1\nkind: CSIDriver\nmetadata: {name: x}\n"
)

func mustParse(t *testing.T, text string) *Set {
	t.Helper()
	set, err := Parse("f", []byte(text), "")
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func cluster(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("\n got %s\nwant %s", g, w)
	}
}

func TestKubectlOutputIsTranslatedWhole(t *testing.T) {
	set := mustParse(t, cluster(t))
	const csi = "csi.example.com"
	once := []api.AccessMode{api.ReadWriteOnce}
	shop := func(name string) api.Meta { return api.Meta{Namespace: "shop", Name: name} }
	zones := func(names ...string) api.Topology {
		return api.Topology{{{Key: "example.com/zone", Operator: "In", Values: names}}}
	}
	equal(t, set.Objects.Drivers, []api.Driver{{Meta: api.Meta{Name: csi}, Spec: api.DriverSpec{
		SkipAttach: true, PodInfo: true, Republish: true, SELinuxMount: true, FSGroupPolicy: "File", NoPersistent: true,
	}}})
	equal(t, set.Objects.Classes, []api.Class{{Meta: api.Meta{Name: "fast"}, Spec: api.ClassSpec{
		Driver: csi, Parameters: map[string]string{"iops": "3000"}, FSType: "xfs", MountOptions: []string{"noatime"},
		Reclaim: api.Delete, Topology: zones("a", "b"), WaitForWorkload: true, Default: true,
		Secrets: api.StepSecrets{Expand: api.Ref{Kind: api.KindSecret, Namespace: "default", Name: "admin"}, Stage: api.Ref{Kind: api.KindSecret, Namespace: "${pvc.namespace}", Name: "${pvc.name}-key"}},
	}}})
	equal(t, set.Objects.Secrets, []api.Data{{Meta: shop("key"), Immutable: true, Values: map[string][]byte{"a": []byte("né 🔑"), "b": {0, 255}}}})
	equal(t, set.Objects.ConfigMaps, []api.Data{{Meta: shop("settings"), Values: map[string][]byte{"app.conf": []byte("one\ntwo\n"), "blob": {0, 255}}}})
	equal(t, set.Objects.Volumes, []api.Volume{
		{Meta: api.Meta{Name: "pv-1"}, Labels: map[string]string{"tier": "gold"}, Spec: api.VolumeSpec{
			Class: "fast", Size: 1288490189, AccessModes: once, ReadOnly: true, FSType: "xfs", MountOptions: []string{"noatime"},
			Reclaim: api.Delete, Topology: zones("a"), ReservedFor: shop("data").Ref(api.KindClaim),
			CSI: &api.CSI{Driver: csi, Handle: "../vol/1", Attributes: map[string]string{"pool": "a"}, Secrets: api.StepSecrets{
				Provision: api.Ref{Kind: api.KindSecret, Namespace: "system", Name: "admin"}, Publish: shop("key").Ref(api.KindSecret),
			}},
		}},
		{Meta: api.Meta{Name: "pv-2"}, Spec: api.VolumeSpec{AccessModes: once, Block: true, Reclaim: api.Retain, Local: "/dev/vdb"}},
	})
	equal(t, set.Objects.Claims, []api.Claim{{Meta: shop("data"), Spec: api.ClaimSpec{
		Class: new("fast"), Size: 1 << 30, AccessModes: once, Volume: "pv-1",
		Selector: []api.Requirement{{Key: "tier", Operator: "In", Values: []string{"gold"}}},
	}}})
	equal(t, set.Objects.Workloads, []api.Workload{{Meta: shop("db"), Spec: api.WorkloadSpec{
		Node: "node-1", ServiceAccount: "db", FSGroup: new(int64(999)), FSGroupAlways: true,
		SELinuxLabel: "system_u:object_r:container_file_t:s0:c1,c2",
		Volumes: []api.WorkloadVolume{
			{Name: "data", Claim: "data", ReadOnly: true},
			{Name: "raw", Claim: "raw"},
			{Name: "scratch", EmptyDir: &api.EmptyDir{Memory: true, Size: 64 << 20}},
			{Name: "logs", HostPath: &api.HostPath{Path: "/var/log", Type: "Directory"}},
			{Name: "share", ReadOnly: true, NFS: &api.NFS{Server: "nas.example.com", Path: "/export"}},
			{Name: "key", Secret: &api.Files{Name: "key", Mode: new(uint32(0o400)), Optional: true,
				Items: []api.FileItem{{Key: "a", Path: "tls/a", Mode: new(uint32(0o440))}}}},
			{Name: "settings", ConfigMap: &api.Files{Name: "settings"}},
			{Name: "inline", CSI: &api.InlineCSI{Driver: csi, FSType: "ext4", Attributes: map[string]string{"size": "small"}, Secret: "key"}},
		},
		Mounts: []api.Mount{
			{Container: "db", Volume: "data", Path: "/data", SubPath: "pg", ReadOnly: true},
			{Container: "db", Volume: "raw", Path: "/dev/raw", Device: true},
			{Container: "init", Volume: "scratch", Path: "/scratch"},
		},
	}}})
	equal(t, set.Notices, []string{
		"f:136: workload shop/db: left out volume kube-api-access-x7k2p and its mounts: Kubernetes adds it for access to its own API",
		"f:163: skipped ControllerRevision web: belay does not read this kind",
		"f:166: skipped Service web: belay does not read this kind",
	})
}

func TestClassDefaults(t *testing.T) {
	key := api.Ref{Kind: api.KindSecret, Namespace: "default", Name: "key"}
	for text, want := range map[string]api.ClassSpec{
		"provisioner: a.example":                                            {Driver: "a.example", Reclaim: api.Delete},
		"provisioner: dir":                                                  {Driver: "dir", Reclaim: api.Retain},
		"provisioner: dir\nallowVolumeExpansion: false":                     {Driver: "dir", Reclaim: api.Retain, NoExpansion: true},
		"provisioner: dir\nreclaimPolicy: Delete":                           {Driver: "dir", Reclaim: api.Delete},
		"provisioner: disk\nparameters: {fsType: xfs}":                      {Driver: "disk", FSType: "xfs", Reclaim: api.Retain},
		"provisioner: kubernetes.io/no-provisioner":                         {Reclaim: api.Delete},
		"provisioner: a\nparameters: {fsType: xfs}":                         {Driver: "a", FSType: "xfs", Parameters: map[string]string{"fsType": "xfs"}, Reclaim: api.Delete},
		"provisioner: a\nparameters: {csi.storage.k8s.io/secret-name: key}": {Driver: "a", Reclaim: api.Delete, Secrets: api.StepSecrets{Provision: key, Attach: key, Stage: key, Publish: key, Expand: key, NodeExpand: key}},
	} {
		equal(t, mustParse(t, classHead+text).Objects.Classes[0].Spec, want)
	}
}

func TestDriverAttachesAndIsPersistentOnlyByDefault(t *testing.T) {
	equal(t, mustParse(t, driverHead).Objects.Drivers[0].Spec, api.DriverSpec{NoInline: true})
	equal(t, mustParse(t, driverHead+"spec: {volumeLifecycleModes: [Persistent, Ephemeral]}").Objects.Drivers[0].Spec, api.DriverSpec{})
}

func TestClaimWithEmptyClassIsNotOfTheDefaultClass(t *testing.T) {
	for text, want := range map[string]*string{"{}": nil, "{storageClassName: null}": nil, `{storageClassName: ""}`: new("")} {
		equal(t, mustParse(t, claimHead+"spec: "+text).Objects.Claims[0].Spec.Class, want)
	}
}

func TestScalarsAreReadAsWritten(t *testing.T) {
	set := mustParse(t, secretHead+"immutable: yes\nstringData: {pin: 0123, no: no, n: 1.10, day: 2026-01-02, none: }\n---\n"+
		podHead+"spec: {volumes: [{name: a, secret: {secretName: x, defaultMode: 0440}}, {name: b, emptyDir: }]}")
	equal(t, set.Objects.Secrets[0].Values, map[string][]byte{"pin": []byte("0123"), "no": []byte("no"), "n": []byte("1.10"), "day": []byte("2026-01-02"), "none": {}})
	equal(t, set.Objects.Secrets[0].Immutable, true)
	equal(t, set.Objects.Workloads[0].Spec.Volumes, []api.WorkloadVolume{
		{Name: "a", Secret: &api.Files{Name: "x", Mode: new(uint32(0o440))}}, {Name: "b", EmptyDir: &api.EmptyDir{}},
	})
}

func TestOwnKeysAndEarlierMergesWin(t *testing.T) {
	set := mustParse(t, configHead+"data: {<<: [&one {a: one, b: one}, {b: two, c: two}, *one], a: own}")
	equal(t, set.Objects.ConfigMaps[0].Values, map[string][]byte{"a": []byte("own"), "b": []byte("one"), "c": []byte("two")})
}

func TestLabelComesFromTheContainersThatMount(t *testing.T) {
	set := mustParse(t, podHead+`spec:
  securityContext: {seLinuxOptions: {level: "s0:c1"}}
  volumes: [{name: a, emptyDir: {}}]
  containers:
  - {name: idle}
  - {name: user, securityContext: {seLinuxOptions: {user: staff_u, level: "s0:c2"}}, volumeMounts: [{name: a, mountPath: a}]}`)
	equal(t, set.Objects.Workloads[0].Spec.SELinuxLabel, "staff_u:object_r:container_file_t:s0:c2")
}

func TestExamplesLoadTogetherWithoutNotices(t *testing.T) {
	set, err := Load([]string{"../../examples"}, nil, "")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, set.Notices, nil)
	for _, name := range []string{"demo", "postgres", "csi-demo"} {
		if !slices.Contains(set.Objects.Refs(), api.Ref{Kind: api.KindWorkload, Namespace: "default", Name: name}) {
			t.Errorf("no workload %s", name)
		}
	}
}
