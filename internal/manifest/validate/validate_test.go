package validate

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "'", `"`)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func TestDefaultsAreFilledInOnceAndRepeatsDropped(t *testing.T) {
	got := decode[api.Objects](t, `{
		'claims': [{'name': 'a'}, {'name': 'a', 'namespace': 'default', 'spec': {'accessModes': ['ReadWriteOnce']}}],
		'classes': [{'name': 'a', 'namespace': 'b', 'spec': {'driver': 'disk', 'fsType': 'xfs', 'secrets': {'stage': {'name': '${pvc.name}'}}}}],
		'volumes': [{'name': 'a', 'spec': {'nfs': {'server': '[fe80::1%eth0]', 'path': '/'}, 'reservedFor': {'name': 'a'}}}],
		'workloads': [{'name': 'a', 'spec': {'volumes': [{'name': 'v', 'claim': 'a'}], 'mounts': [{'volume': 'v', 'path': '/a//b/', 'subPath': './c..d/'}]}}]}`)
	want := decode[api.Objects](t, `{
		'claims': [{'name': 'a', 'namespace': 'default', 'spec': {'accessModes': ['ReadWriteOnce']}}],
		'classes': [{'name': 'a', 'spec': {'driver': 'disk', 'fsType': 'xfs', 'reclaim': 'Retain',
			'secrets': {'stage': {'kind': 'secret', 'namespace': 'default', 'name': '${pvc.name}'}}}}],
		'volumes': [{'name': 'a', 'spec': {'nfs': {'server': '[fe80::1%eth0]', 'path': '/'}, 'reclaim': 'Retain', 'accessModes': ['ReadWriteOnce'],
			'reservedFor': {'kind': 'claim', 'namespace': 'default', 'name': 'a'}}}],
		'workloads': [{'name': 'a', 'namespace': 'default', 'spec': {'volumes': [{'name': 'v', 'claim': 'a'}], 'mounts': [{'volume': 'v', 'path': '/a/b', 'subPath': 'c..d'}]}}]}`)
	for range 2 {
		if err := Objects(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v", got, err)
		}
	}
}

func TestFaultsAreRefusedByField(t *testing.T) {
	of := func(list string) func(string) string {
		return func(spec string) string { return "{'" + list + "': [{'name': 'x', 'spec': {" + spec + "}}]}" }
	}
	workload, claim, volume, class := of("workloads"), of("claims"), of("volumes"), of("classes")
	source := func(text string) string { return workload("'volumes': [{'name': 'v', " + text + "}]") }
	items := func(text string) string { return source("'secret': {'name': 's', 'items': [" + text + "]}") }
	mounts := func(text string) string {
		return workload("'volumes': [{'name': 'v', 'claim': 'c'}, {'name': 'e', 'emptyDir': {}}], 'mounts': [" + text + "]")
	}
	const v, m = "spec.volumes[0]", "spec.containers[0].volumeMounts[0]"
	for _, c := range [][2]string{
		{"{'claims': [{'name': '../x'}]}", "metadata.name"},
		{"{'claims': [{'name': 'x', 'namespace': 'a.b'}]}", "metadata.namespace"},
		{"{'claims': [{'name': 'x'}, {'name': 'x', 'spec': {'size': 1}}]}", "metadata.name"},
		{"{'workloads': [{'name': '_x'}]}", "metadata.name"},
		{"{'classes': [{'name': 'dir'}]}", "metadata.name"},
		{"{'drivers': [{'name': 'nfs'}]}", "metadata.name"},
		{"{'secrets': [{'name': 'x', 'values': {'..data': ''}}]}", "data"},
		{"{'configMaps': [{'name': 'x', 'values': {'a/b': ''}}]}", "data"},
		{"{'secrets': [{'name': 'x', 'values': {'a': '" + strings.Repeat("AAAA", maxData/3+1) + "'}}]}", "data"},
		{of("drivers")("'fsGroupPolicy': 'All'"), "spec.fsGroupPolicy"},
		{workload("'node': 'a/b'"), "spec.nodeName"},
		{workload("'fsGroup': 4294967295"), "spec.securityContext.fsGroup"},
		{workload(`'seLinuxLabel': 'u:r:t:s0\',suid'`), "spec.securityContext.seLinuxOptions"},
		{workload("'owner': {}"), "spec.owner"},
		{workload("'volumes': [{'name': 'v', 'claim': 'a'}, {'name': 'v', 'claim': 'b'}]"), "spec.volumes[1].name"},
		{source("'claim': 'a/b'"), v + ".persistentVolumeClaim.claimName"},
		{source("'claim': 'a', 'emptyDir': {}"), v},
		{source("'emptyDir': {'size': -1}"), v + ".emptyDir.sizeLimit"},
		{source("'hostPath': {'path': 'a'}"), v + ".hostPath.path"},
		{source("'hostPath': {'path': '/a//b'}"), v + ".hostPath.path"},
		{source(`'hostPath': {'path': '/a\u0000'}`), v + ".hostPath.path"},
		{source("'hostPath': {'path': '/a', 'type': 'Dir'}"), v + ".hostPath.type"},
		{source("'nfs': {'server': '-oa', 'path': '/'}"), v + ".nfs.server"},
		{source("'nfs': {'server': 'fe80::1%a,b', 'path': '/'}"), v + ".nfs.server"},
		{source("'csi': {'driver': 'hostpath'}"), v + ".csi.driver"},
		{items("{'key': 'a', 'path': '/a'}"), v + ".secret.items[0].path"},
		{items("{'key': 'a', 'path': 'a/../../b'}"), v + ".secret.items[0].path"},
		{items("{'key': 'a', 'path': './..data'}"), v + ".secret.items[0].path"},
		{items("{'key': 'a', 'path': 'a', 'mode': 2541}"), v + ".secret.items[0].mode"},
		{items("{'key': 'a', 'path': 'a'}, {'key': 'b', 'path': 'a/b/c'}"), v + ".secret.items[1].path"},
		{items("{'key': 'a', 'path': 'a/b'}, {'key': 'b', 'path': 'a'}"), v + ".secret.items[1].path"},
		{mounts("{'volume': 'w', 'path': '/a'}"), m + ".name"},
		{mounts("{'volume': 'v', 'path': 'a'}"), m + ".mountPath"},
		{mounts("{'volume': 'v', 'path': '//'}"), m + ".mountPath"},
		{mounts("{'volume': 'v', 'path': '/a', 'subPath': '/b'}"), m + ".subPath"},
		{mounts("{'volume': 'v', 'path': '/a', 'subPath': 'b/..'}"), m + ".subPath"},
		{mounts("{'volume': 'v', 'path': '/a'}, {'volume': 'e', 'path': '/a/'}"), "spec.containers[0].volumeMounts[1].mountPath"},
		{mounts("{'volume': 'e', 'path': '/a', 'device': true}"), "spec.containers[0].volumeDevices[0].name"},
		{mounts("{'volume': 'v', 'path': '/a'}, {'container': 'b', 'volume': 'v', 'path': '/b', 'device': true}"), "spec.containers[1].volumeDevices[0].name"},
		{claim("'accessModes': ['RWO']"), "spec.accessModes[0]"},
		{claim("'accessModes': ['ReadWriteOncePod', 'ReadOnlyMany']"), "spec.accessModes"},
		{claim("'selector': [{'key': 'a', 'operator': 'In'}]"), "spec.selector.matchExpressions[0].values"},
		{volume(""), "spec"},
		{volume("'local': '/a', 'reclaim': 'Delete'"), "spec.persistentVolumeReclaimPolicy"},
		{volume("'local': '/a', 'mountOptions': ['ro', ' --bind']"), "spec.mountOptions[1]"},
		{volume("'local': '/a', 'topology': [[]]"), "spec.nodeAffinity.required.nodeSelectorTerms[0]"},
		{volume("'hostPath': {'path': '/a'}, 'block': true"), "spec.volumeMode"},
		{volume("'csi': {'driver': 'dir', 'handle': '../..'}"), "spec.csi.driver"},
		{volume("'csi': {'driver': 'a', 'handle': '" + strings.Repeat("h", 1025) + "'}"), "spec.csi.volumeHandle"},
		{volume("'csi': {'driver': 'a', 'handle': 'h', 'attributes': {'a': '" + strings.Repeat("h", 4096) + "'}}"), "spec.csi.volumeAttributes"},
		{volume("'csi': {'driver': 'a', 'handle': 'h', 'secrets': {'stage': {'name': '${pv.name}'}}}"), "spec.csi.nodeStageSecretRef.name"},
		{class("'driver': 'hostpath'"), "provisioner"},
		{class("'driver': 'rancher.io/local-path'"), "provisioner"},
		{class("'driver': 'dir', 'fsType': 'xfs'"), "parameters[csi.storage.k8s.io/fstype]"},
		{class("'driver': 'disk', 'fsType': 'btrfs'"), "parameters[csi.storage.k8s.io/fstype]"},
		{class("'driver': 'disk', 'parameters': {'preallocate': 'true', 'z': 'b'}"), "parameters[z]"},
		{class("'driver': 'disk', 'parameters': {'preallocate': 'yes'}"), "parameters[preallocate]"},
		{class("'driver': 'a', 'parameters': {'csi.storage.k8s.io/pv/name': 'b'}"), "parameters[csi.storage.k8s.io/pv/name]"},
		{class("'driver': 'a', 'secrets': {'attach': {'name': '${pvc.uid}'}}"), "parameters[csi.storage.k8s.io/controller-publish-secret-name]"},
	} {
		objects := decode[api.Objects](t, c[0])
		refusal, ok := errors.AsType[*api.Error](Objects(&objects))
		if !ok || refusal.Code != api.CodeInvalid || refusal.Field != c[1] || refusal.Ref.Name == "" {
			t.Errorf("%.200s: got %v, want a refusal of %s", c[0], refusal, c[1])
		}
	}
}

func TestNamesFollowTheirKind(t *testing.T) {
	for ref, valid := range map[api.Ref]bool{
		{Kind: api.KindClaim, Namespace: "a", Name: "b.c-d"}:             true,
		{Kind: api.KindDriver, Name: "CSI.example.com"}:                  true,
		{Kind: api.KindAttachment, Name: strings.Repeat("a", 24) + "@n"}: true,
		{Kind: api.KindAttachment, Name: "../a@n"}:                       false,
		{Kind: api.KindClaim, Name: "a"}:                                 false,
		{Kind: api.KindVolume, Name: "a\n"}:                              false,
		{Kind: api.KindVolume, Name: strings.Repeat("a", 254)}:           false,
		{Kind: "cluster", Name: "a"}:                                     false,
	} {
		if err := Ref(ref); (err == nil) != valid {
			t.Errorf("%q: got %v", ref, err)
		}
	}
	for name, valid := range map[string]bool{"db-1.example.com": true, "": false, "..": false, "a/b": false, "a@b": false} {
		if err := NodeName(name); (err == nil) != valid {
			t.Errorf("node %q: got %v", name, err)
		}
	}
}

func FuzzValidRefOwnsItsKey(f *testing.F) {
	for _, name := range []string{"a", "a/b", "..", "", "a\x00"} {
		f.Add("a", name)
		f.Add(name, "a")
	}
	f.Fuzz(func(t *testing.T, namespace, name string) {
		ref := api.Ref{Kind: api.KindClaim, Namespace: namespace, Name: name}
		if Ref(ref) == nil && model.Parse(model.Key(ref)).Ref != ref {
			t.Errorf("%q has the key %q", ref, model.Key(ref))
		}
	})
}

// onlyMayChange alters each field of T in turn, so that one added later cannot
// be forgotten.
func onlyMayChange[T any](t *testing.T, change func(old, next T) *api.Error, mutable ...string) {
	t.Helper()
	for field := range reflect.TypeFor[T]().Fields() {
		var old, next T
		alter(reflect.ValueOf(&next).Elem().FieldByIndex(field.Index))
		for _, err := range []*api.Error{change(old, next), change(next, old)} {
			if (err == nil) != slices.Contains(mutable, field.Name) {
				t.Errorf("%T.%s: got %v", old, field.Name, err)
			}
		}
		if empty := reflect.ValueOf(&old).Elem().FieldByIndex(field.Index); empty.Kind() == reflect.Slice {
			empty.Set(reflect.MakeSlice(field.Type, 0, 0))
			if err := change(old, *new(T)); err != nil {
				t.Errorf("an empty %T.%s differs from none: %v", old, field.Name, err)
			}
		}
	}
}

func alter(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(string(api.Delete))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int64:
		v.SetInt(1)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"a": "b"}))
	default:
		alter(v.Field(0))
	}
}

func TestOnlyMutableFieldsCanChange(t *testing.T) {
	onlyMayChange(t, WorkloadChange, "Node", "Volumes", "Mounts")
	onlyMayChange(t, ClaimChange, "AccessModes")
	onlyMayChange(t, VolumeChange, "Reclaim", "AccessModes", "MountOptions")
	onlyMayChange(t, ClassChange, "Default", "HideNames", "NoExpansion")
}

func TestImmutableDataCannotChangeAndIsNotShown(t *testing.T) {
	data := func(value string, immutable bool) api.Data {
		return api.Data{Values: map[string][]byte{"a": []byte(value)}, Immutable: immutable}
	}
	for _, c := range []struct {
		old, next api.Data
		refused   bool
	}{
		{data("hunter2", false), data("hunter3", true), false},
		{data("hunter2", true), data("hunter2", true), false},
		{data("hunter2", true), data("hunter3", true), true},
		{data("hunter2", true), data("hunter2", false), true},
	} {
		if err := DataChange(c.old, c.next); (err != nil) != c.refused || err != nil && strings.Contains(err.Error(), "hunter") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
