package apiserver_test

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/manifest"
)

func parsed(r *rig, text string) *manifest.Set {
	r.Helper()
	set, err := manifest.Parse("f", []byte(text), "")
	r.must(err)
	return set
}

func everyKindWith(metadata string) string {
	return strings.ReplaceAll(`
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: db, META}, provisioner: dir}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: db, META}, spec: {local: {path: /srv/db}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db, META}, spec: {volumeName: db}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, META}, spec: {volumes: []}}
`, "META", metadata)
}

func TestLabelsAndAnnotationsAreKeptAndCanChange(t *testing.T) {
	r := newRig(t)
	want := func(labels, annotations map[string]string) {
		t.Helper()
		class, volume, claim, workload := one(r, r.Classes(), "db"), one(r, r.Volumes(), "db"), one(r, r.Claims(), "db"), one(r, r.Workloads(), "db")
		equal(t, []map[string]string{class.Labels, volume.Labels, claim.Labels, workload.Labels}, []map[string]string{labels, labels, labels, labels})
		equal(t, []map[string]string{class.Annotations, volume.Annotations, claim.Annotations, workload.Annotations},
			[]map[string]string{annotations, annotations, annotations, annotations})
	}
	first := parsed(r, everyKindWith(`labels: {app: shop}, annotations: {note: a b, kubectl.kubernetes.io/last-applied-configuration: "{}"}`))
	r.apply(first.Objects, api.Created, api.Created, api.Created, api.Created)
	r.apply(first.Objects, api.Unchanged, api.Unchanged, api.Unchanged, api.Unchanged)
	want(map[string]string{"app": "shop"}, map[string]string{"note": "a b"})

	r.apply(parsed(r, everyKindWith(`labels: {tier: "1"}`)).Objects, api.Configured, api.Configured, api.Configured, api.Configured)
	want(map[string]string{"tier": "1"}, nil)

	misspelt := claimDB(api.ClaimSpec{})
	misspelt.Claims[0].Annotations = map[string]string{"belay/protetc": "true"}
	r.applyRefused(misspelt, api.CodeInvalid, "no such annotation")
}

func TestRemarkThatCannotBeKeptDoesNotStopAnApply(t *testing.T) {
	r := newRig(t)
	set := parsed(r, `{apiVersion: v1, kind: Pod, spec: {volumes: []}, metadata: {name: db, labels: {a: two words, b: c},
  annotations: {belay/require-mount: "true", long: `+strings.Repeat("x", 9000)+`, nested: {a: b}, short: s}}}`)
	r.apply(set.Objects, api.Created)
	equal(t, len(set.Notices), 3)
	workload := one(r, r.Workloads(), "db")
	equal(t, workload.Labels, map[string]string{"b": "c"})
	equal(t, workload.Annotations, map[string]string{"short": "s"})
}

func TestLabelsThatAnOlderBelayDroppedAreNoRivalDeclaration(t *testing.T) {
	r := newRig(t)
	write(r, model.ClusterKey, model.Cluster{Format: 1})
	r.must(errOf(r.service.Apply(t.Context(), claimDB(api.ClaimSpec{}), apiserver.ApplyOptions{Manifest: "old:db.yaml"})))
	labelled := claimDB(api.ClaimSpec{})
	labelled.Claims[0].Labels = map[string]string{"app": "shop"}
	r.apply(labelled, api.Unchanged)
	labelled.Claims[0].Name = "new"
	r.apply(labelled, api.Created)
}
