package manifest

import (
	"strings"
	"testing"
)

const someSecret = "{apiVersion: v1, kind: Secret, metadata: {name: s}}\n---\n"

func TestWhatWouldBeLeftUndoneIsRefused(t *testing.T) {
	const (
		set     = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}"
		claim   = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db%s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"
		volumes = "{template: {spec: {volumes: [{name: a, emptyDir: {}}]}}}"
	)
	annotated := func(text string) string { return strings.Replace(claim, "%s", ", annotations: {"+text+"}", 1) }
	for _, test := range [][2]string{
		{set, "StatefulSet db"},
		{"{apiVersion: v1, kind: List, items: [" + set + "]}", "StatefulSet db"},
		{"{apiVersion: apps/v1, kind: DeploymentList, items: [{metadata: {name: web}}]}", "Deployment web"},
		{"{apiVersion: example.com/v1, kind: Rollout, metadata: {name: web}, spec: " + volumes + "}", "line 3 (volumes)"},
		{"{apiVersion: example.com/v1, kind: Cluster, spec: {storage: {storageClass: fast}}}", "(storageClass)"},
		{"{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, spec: {source: {persistentVolumeClaimName: db}}}", "VolumeSnapshot"},
		{"{apiVersion: example.com/v1, kind: Template, objects: [" + annotated("") + "]}", "(PersistentVolumeClaim)"},
		{annotated(`belay/protetc: "true"`), "belay/protetc"},
		{`{apiVersion: v1, kind: ConfigMap, metadata: {name: c, annotations: {belay/require-mount: "true"}}}`, "no such annotation for a ConfigMap"},
	} {
		_, err := Parse("f", []byte(someSecret+test[0]), "")
		if err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), test[1]) {
			t.Errorf("%s gave %v, want %q", test[0], err, test[1])
		}
	}
}

func TestKindsThatAskForNoStorageAreSkipped(t *testing.T) {
	for _, text := range []string{
		"{apiVersion: v1, kind: ServiceList, items: [{metadata: {name: web}}]}",
		"{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, spec: {volumes: [persistentVolumeClaim]}}",
		"{apiVersion: v1, kind: Event, involvedObject: {kind: PersistentVolumeClaim, name: db}}",
		"{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {properties: {storageClassName: {type: string}}}}",
	} {
		if set, err := Parse("f", []byte(someSecret+text), ""); err != nil || len(set.Notices) != 1 {
			t.Errorf("%s gave %+v, %v", text, set, err)
		}
	}
}
