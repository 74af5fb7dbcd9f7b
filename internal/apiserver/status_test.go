package apiserver_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestWorkloadStatusJoinsTheNotes(t *testing.T) {
	r := newRig(t)
	want := func(state api.State, reason string) {
		t.Helper()
		got := one(r, r.Workloads(), "web").Status
		equal(t, string(got.State)+" "+got.Reason, string(state)+" "+reason)
	}
	r.nodeFinds(web, at(api.StepReady, ""))
	want(api.StateUnknown, "no source")
	r.apply(userOfDB("web"))
	want(api.StateWaiting, "volume data: provision")
	r.controllerSays(model.Key(web), api.Status{}, at(api.StepProvision, "no claim"))
	want(api.StateWaiting, "volume data: provision: no claim")
	r.nodeSays(web, at(api.StepAttach, ""))
	r.controllerSays(model.AttachmentKey(node, "id"), api.Status{Reason: "held by there"})
	want(api.StateWaiting, "volume data: attach: held by there")
	r.nodeSays(web, at(api.StepReady, "read-only"))
	want(api.StateReady, "volume data: read-only")
	r.mark(web)
	want(api.StateDeleting, "volume data: unpublish")
	r.controllerSays(model.Key(web), api.Status{}, at(api.StepDetach, ""))
	r.nodeSays(web, at(api.StepUnstage, "busy"))
	want(api.StateDeleting, "volume data: unstage: busy")
	r.nodeSays(web, at(api.StepReleased, ""))
	want(api.StateDeleting, "volume data: detach: held by there")

	events := one(r, r.Workloads(), "web").Status.Events
	equal(t, events[2].Message, "volume data: provision: no claim")
	list, err := r.Workloads().List(t.Context(), client.Query{})
	r.must(err)
	equal(t, [2]int{len(list.Items), len(list.Items[0].Status.Events)}, [2]int{1, 0})
}

func TestWorkloadWithoutVolumesWaitsForItsNode(t *testing.T) {
	r := newRig(t)
	r.apply(api.Objects{Workloads: []api.Workload{{Meta: api.Meta{Name: "web"}}}})
	equal(t, one(r, r.Workloads(), "web").Status.State, api.StateWaiting)
	r.nodeSays(web)
	equal(t, one(r, r.Workloads(), "web").Status.State, api.StateReady)
}

func TestStaleNoteGivesWayToTheObject(t *testing.T) {
	r := newRig(t)
	r.apply(claimDB(api.ClaimSpec{}))
	r.controllerSays(model.Key(db), api.Status{State: api.StateWaiting, Reason: "no driver"})
	equal(t, one(r, r.Claims(), "db").Status.Reason, "no driver")
	r.bind(db, "v")
	got := one(r, r.Claims(), "db").Status
	got.Events = nil
	equal(t, got, api.ClaimStatus{Status: api.Status{State: api.StateBound}, Volume: "v", Class: "dir", Size: 7})
	for want, edit := range map[api.State]func(*model.Volume){
		api.StateBound:     func(*model.Volume) {},
		api.StateAvailable: func(v *model.Volume) { v.Claim = api.Ref{} },
		api.StateRetained:  func(v *model.Volume) { v.Retained = true },
		api.StateWaiting:   func(v *model.Volume) { v.Provision = &model.Provision{} },
	} {
		volume := provisioned("v", db)
		edit(&volume)
		write(r, model.Key(volumeRef("v")), volume)
		equal(t, one(r, r.Volumes(), "v").Status.State, want)
		if want == api.StateWaiting {
			equal(t, one(r, r.Claims(), "db").Status.State, want)
		}
	}
	r.mark(db)
	equal(t, one(r, r.Claims(), "db").Status.State, api.StateDeleting)
}

func TestPathIsGivenOnlyWhenVerifiedJustNow(t *testing.T) {
	r := newRig(t)
	path := func(volume string) error {
		got, err := r.Path(t.Context(), web, volume)
		equal(t, got.Path == "/mount", err == nil)
		return err
	}
	r.refused(path("data"), api.CodeNotFound, "does not exist")
	r.nodeFinds(web, at(api.StepReady, ""))
	r.must(path("data"))
	r.apply(userOfDB("web"))
	r.nodeSays(web, at(api.StepReady, ""))
	r.must(path("data"))
	r.refused(path("logs"), api.CodeNotFound, "it has data")
	r.local.check = func(api.Ref) error { return errors.New("no mount table") }
	r.refused(path("data"), api.CodeNotReady, "no mount table")
	r.local.check = func(api.Ref) error {
		r.nodeSays(web, at(api.StepPublish, "the mount is gone"))
		return nil
	}
	r.refused(path("data"), api.CodeNotReady, "the mount is gone")
	r.mark(web)
	r.refused(path("data"), api.CodeNotReady, "being deleted")
}

func TestSecretsNeverLeaveTheServer(t *testing.T) {
	r := newRig(t)
	objects := secretWith("hunter2")
	objects.ConfigMaps = objects.Secrets
	options := []string{"noatime", "user=me,Password=hunter,2", "secretfile=/x"}
	objects.Classes = []api.Class{class("smb", false)}
	objects.Classes[0].Spec.MountOptions = options
	objects.Volumes = []api.Volume{{Meta: api.Meta{Name: "v"}, Spec: api.VolumeSpec{MountOptions: options, CSI: &api.CSI{Driver: "x.example", Handle: "h"}}}}
	r.apply(objects)
	masked := []string{"noatime", "user=me,Password=***", "secretfile=***"}
	equal(t, one(r, r.Secrets(), "login").Values, map[string][]byte{"password": nil})
	equal(t, string(one(r, r.ConfigMaps(), "login").Values["password"]), "hunter2")
	equal(t, one(r, r.Classes(), "smb").Spec.MountOptions, masked)
	equal(t, one(r, r.Volumes(), "v").Spec.MountOptions, masked)
	equal(t, read[model.Volume](r, volumeRef("v")).Spec.MountOptions, options)
}

func names[T interface{ Ref(api.Kind) api.Ref }](r *rig, c client.Collection[T], q client.Query) string {
	r.Helper()
	list, err := c.List(r.Context(), q)
	r.must(err)
	equal(r, list.Warnings, r.local.warnings)
	equal(r, list.Items != nil, true)
	var all []string
	for _, item := range list.Items {
		all = append(all, strings.TrimSpace(item.Ref("").String()))
	}
	return strings.Join(all, " ")
}

func TestListsAreSortedAndWhole(t *testing.T) {
	r := newRig(t)
	r.local.warnings = []string{"the store is new"}
	r.local.drivers = []api.Driver{{Meta: api.Meta{Name: "up"}, Status: api.DriverStatus{Version: "1"}}, {Meta: api.Meta{Name: "dir"}}}
	equal(t, names(r, r.Workloads(), client.Query{}), "")
	r.apply(api.Objects{
		Claims:  []api.Claim{{Meta: api.Meta{Namespace: "a-b", Name: "x"}}, {Meta: api.Meta{Namespace: "a", Name: "y"}}},
		Classes: []api.Class{class("cheap", false)},
		Drivers: []api.Driver{{Meta: api.Meta{Name: "up"}, Spec: api.DriverSpec{PodInfo: true}}, {Meta: api.Meta{Name: "down"}}},
	})
	equal(t, names(r, r.Claims(), client.Query{}), "a/y a-b/x")
	equal(t, names(r, r.Claims(), client.Query{Namespace: "a"}), "a/y")
	equal(t, names(r, r.Claims(), client.Query{Name: "x"}), "a-b/x")
	equal(t, names(r, r.Classes(), client.Query{Namespace: "a"}), "cheap dir disk")
	equal(t, names(r, r.Drivers(), client.Query{}), "dir down up")
	up := one(r, r.Drivers(), "up")
	equal(t, up.Spec.PodInfo && up.Status.Version == "1", true)
	equal(t, one(r, r.Drivers(), "down").Status.State, api.StateWaiting)

	source := model.Source{Name: "v", DriverVolume: model.DriverVolume{Driver: "up", Handle: "h"}}
	write(r, model.NodeKey(node), model.Node{Drivers: map[string]model.DriverInfo{"up": {}}})
	write(r, model.AttachmentKey(node, source.ID()), model.Attachment{Node: node, Source: source, Phase: model.Attached, Held: true})
	name := source.ID() + "@" + node
	equal(t, names(r, r.Nodes(), client.Query{}), node)
	equal(t, names(r, r.Attachments(), client.Query{}), name)
	equal(t, one(r, r.Nodes(), node).Drivers, []string{"up"})
	equal(t, one(r, r.Attachments(), name), api.Attachment{
		Meta: api.Meta{Name: name}, Node: node, Volume: "v", Driver: "up", Handle: "h", Held: true, Status: api.Status{State: api.StateReady},
	})
}
