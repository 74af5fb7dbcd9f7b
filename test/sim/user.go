package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/apiserver"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

const (
	secretName  = "credentials"
	secretValue = "hunter2hunter2!"
	// editionKey is the secret's key whose value changes at each apply.
	editionKey = "edition"
)

var secretRef = ref(api.KindSecret, secretName)

func ref(kind api.Kind, name string) api.Ref {
	if kind.Namespaced() {
		return api.Ref{Kind: kind, Namespace: api.DefaultNamespace, Name: name}
	}
	return api.Ref{Kind: kind, Name: name}
}

// user has a fixed set of manifests, and remembers what it has asked for.
type user struct {
	world     *world
	claims    []*claim
	workloads []*workload
	// settings, if there are any, are in every manifest.
	settings *api.Driver
	services map[string]*apiserver.Service
	// madeFor holds the claim of each volume, by the volume's name. condemned holds
	// those whose data the user has said may go, and givenUp those that belay was
	// told to forget.
	madeFor            map[string]*claim
	condemned, givenUp map[string]bool
}

// claim is a claim's manifest and, for a CSI driver, that of a class of its own.
type claim struct {
	name    string
	kind    *kind
	access  api.AccessMode
	reclaim api.ReclaimPolicy
	secrets bool
	// raw asks for a block device.
	raw bool
	// zone, if set, is the only one that the class allows.
	zone string
	// volume is the name of the volume that it has, or last had.
	volume string
	// largest is the most that a resize has asked for, and could get.
	largest int64
}

// workload is a workload's manifest.
type workload struct {
	name string
	uses []*use
	// edition counts its edits.
	edition int
}

// use is one volume of a workload: a claim's or, of the given kind, its own.
type use struct {
	name, target string
	// omitted is set while the manifest leaves the volume out.
	omitted bool
	// label is the workload's SELinux label.
	label string
	// subPath, if set, is the part of the volume that the workload mounts.
	subPath string
	claim   *claim
	kind    *kind
}

func (u *user) addClaim(c claim) *claim {
	c.name = fmt.Sprint("c", len(u.claims))
	c.volume = "none-yet"
	u.claims = append(u.claims, &c)
	return &c
}

func (u *user) addWorkload(uses ...use) *workload {
	w := &workload{name: fmt.Sprint("w", len(u.workloads))}
	for i, each := range uses {
		each.name = fmt.Sprint("v", i)
		each.target = layout.TargetID(api.DefaultNamespace, w.name, each.name)
		if each.claim != nil {
			each.kind = each.claim.kind
		}
		w.uses = append(w.uses, &each)
	}
	u.workloads = append(u.workloads, w)
	return w
}

func (u *user) configure(k *kind, spec api.DriverSpec) {
	u.settings = &api.Driver{Meta: api.Meta{Name: k.Name}, Spec: spec}
}

func (u *user) claimOf(volume string) *claim { return u.madeFor[volume] }

func (u *user) workload(name string) *workload {
	return find(u.workloads, func(w *workload) bool { return w.name == name })
}

// owner returns the workload whose target a point is, and nil for a staging point.
func (u *user) owner(p *point) *workload {
	return find(u.workloads, func(w *workload) bool {
		return slices.ContainsFunc(w.uses, func(each *use) bool { return each.target == p.Target })
	})
}

func (c *claim) id() string { return layout.VolumeID(c.kind.Name, c.volume) }

func (w *workload) ref() api.Ref { return ref(api.KindWorkload, w.name) }

func (w *workload) setLabel(category int) {
	for _, each := range w.uses {
		each.label = fmt.Sprint("system_u:object_r:container_file_t:s0:c", category)
	}
}

func (u *use) raw() bool { return u.claim != nil && u.claim.raw }

// in reports whether a stored workload has the volume.
func (u *use) in(declared *api.Workload) bool {
	return slices.ContainsFunc(declared.Spec.Volumes, func(volume api.WorkloadVolume) bool { return volume.Name == u.name })
}

// is reports whether a volume is the one that the use asks for.
func (u *use) is(v *volume) bool {
	if u.claim != nil {
		return v != nil && v.claim == u.claim
	}
	return v != nil && v.claim == nil && v.kind == u.kind
}

func meta(name string) api.Meta { return api.Meta{Namespace: api.DefaultNamespace, Name: name} }

func (u *user) secret() api.Data {
	return api.Data{Meta: meta(secretName), Values: map[string][]byte{
		"key": []byte(secretValue), editionKey: fmt.Append(nil, u.world.unique()),
	}}
}

func (c *claim) class() api.Class {
	class := api.Class{Meta: api.Meta{Name: c.name}, Spec: api.ClassSpec{Driver: c.kind.Name, Reclaim: c.reclaim}}
	if c.secrets {
		class.Spec.Secrets = api.StepSecrets{Provision: secretRef, Attach: secretRef, Stage: secretRef, Publish: secretRef, Expand: secretRef, NodeExpand: secretRef}
	}
	if c.zone != "" {
		class.Spec.Topology = api.Topology{{{Key: zoneKey, Operator: "In", Values: []string{c.zone}}}}
	}
	return class
}

// manifest adds to the objects those that the workload needs and the store lacks.
func (u *user) manifest(w *workload, node string) api.Objects {
	var objects api.Objects
	spec := api.WorkloadSpec{Node: node, SELinuxLabel: w.uses[0].label, ServiceAccount: fmt.Sprint("edition", w.edition)}
	needsSecret := false
	for _, each := range w.uses {
		if each.omitted {
			continue
		}
		spec.Volumes = append(spec.Volumes, each.volume())
		if each.raw() || each.subPath != "" {
			spec.Mounts = append(spec.Mounts, api.Mount{Volume: each.name, Path: "/" + each.name, SubPath: each.subPath, Device: each.raw()})
		}
		c := each.claim
		needsSecret = needsSecret || c != nil && c.secrets || spec.Volumes[len(spec.Volumes)-1].Secret != nil
		if c == nil || slices.ContainsFunc(objects.Claims, func(other api.Claim) bool { return other.Name == c.name }) {
			continue
		}
		class := c.kind.Name
		if c.kind.csi {
			class = c.name
			if !u.world.store.has(model.Key(ref(api.KindClass, class))) {
				objects.Classes = append(objects.Classes, c.class())
			}
		}
		// Applying a deleted claim again takes its deletion back.
		if declared := stored[api.Meta](u.world, model.Key(ref(api.KindClaim, c.name))); declared == nil || !declared.Deleted.IsZero() && u.world.oneIn(2) {
			objects.Claims = append(objects.Claims, api.Claim{
				Meta: meta(c.name), Spec: api.ClaimSpec{Class: &class, Size: claimSize, AccessModes: []api.AccessMode{c.access}, Block: c.raw},
			})
		}
	}
	if needsSecret && !u.world.store.has(model.Key(secretRef)) {
		objects.Secrets = []api.Data{u.secret()}
	}
	if u.settings != nil && !u.world.store.has(model.Key(u.settings.Ref(api.KindDriver))) {
		objects.Drivers = []api.Driver{*u.settings}
	}
	objects.Workloads = []api.Workload{{Meta: meta(w.name), Spec: spec}}
	return objects
}

func (u *use) volume() api.WorkloadVolume {
	volume := api.WorkloadVolume{Name: u.name}
	switch {
	case u.claim != nil:
		volume.Claim = u.claim.name
	case u.kind.csi:
		volume.CSI = &api.InlineCSI{Driver: u.kind.Name}
	case u.kind == nfs:
		volume.NFS = &api.NFS{Server: "server", Path: "/export"}
	case u.kind == secretFiles:
		volume.Secret = &api.Files{Name: secretName}
	default:
		volume.EmptyDir = &api.EmptyDir{}
	}
	return volume
}

func (u *user) service(m *machine) *apiserver.Service {
	if u.services[m.name] == nil {
		u.services[m.name] = apiserver.New(apiserver.Config{
			Store: client{world: u.world}, Node: m.name, Notes: local{m}, Local: local{m},
			Now: func() time.Time { return u.world.now },
		})
	}
	return u.services[m.name]
}

func (u *user) anyService() *apiserver.Service { return u.service(u.world.machines[0]) }

// did records a command's outcome. Only what the state forbids may be refused.
func (u *user) did(command string, err error) bool {
	u.world.say("user: %s: %v", command, err)
	if refusal, ok := err.(*api.Error); ok && refusal.Code == api.CodeInvalid { //nolint:errorlint // a service's errors are never wrapped
		panic(err)
	}
	return err == nil
}

func (u *user) store(what string, objects api.Objects, m *machine) bool {
	uids := map[api.Ref]string{}
	for _, each := range objects.Refs() {
		uids[each] = fmt.Sprint("uid", u.world.unique())
	}
	changes, err := u.service(m).Apply(background, objects, apiserver.ApplyOptions{UIDs: uids})
	for _, change := range changes {
		if change.Kind == api.KindClaim && change.Action == api.Configured {
			delete(u.condemned, stored[model.Claim](u.world, model.Key(change.Ref)).Volume)
		}
	}
	return u.did("apply "+what, err)
}

// apply also moves a workload that is on another machine.
func (u *user) apply(w *workload, m *machine) {
	before := stored[api.Workload](u.world, model.Key(w.ref()))
	if !u.store(w.name+" on "+m.name, u.manifest(w, m.name), m) || before == nil {
		return
	}
	for _, each := range w.uses {
		if each.omitted && each.in(before) {
			m.permits[each.target] = u.world.unique()
			m.discards[each.target] = u.world.unique()
		}
	}
	if before.Spec.Node != m.name {
		u.world.machine(before.Spec.Node).permit(w)
	} else if before.UID != stored[api.Meta](u.world, model.Key(w.ref())).UID {
		m.permitUnmount(w)
	}
}

// editVolumes takes one volume out of a workload or puts it back, which permits nothing for the others.
func (u *user) editVolumes(w *workload, m *machine) {
	chosen := pick(u.world, w.uses)
	chosen.omitted = !chosen.omitted
	if declared := stored[api.Workload](u.world, model.Key(w.ref())); declared != nil && !u.world.oneIn(4) {
		m = u.world.machine(declared.Spec.Node)
	}
	u.apply(w, m)
}

// edit changes a workload as an edit of a watched file's securityContext does.
func (u *user) edit(w *workload, m *machine) {
	w.edition++
	u.apply(w, m)
}

func (u *user) rotateSecret() {
	u.store("the secret anew", api.Objects{Secrets: []api.Data{u.secret()}}, u.world.machines[0])
}

func (u *user) delete(what api.Ref) {
	changes, err := u.anyService().Delete(background, what)
	if !u.did("delete "+what.String(), err) || changes[0].Action != api.Marked {
		return
	}
	switch what.Kind {
	case api.KindWorkload:
		for _, m := range u.world.machines {
			m.permit(u.workload(what.Name))
		}
	case api.KindClaim:
		if c := find(u.claims, func(c *claim) bool { return c.name == what.Name }); c != nil && c.reclaim == api.Delete {
			u.condemned[stored[model.Claim](u.world, model.Key(what)).Volume] = true
		}
	case api.KindVolume:
		if !stored[model.Volume](u.world, model.Key(what)).Destroy {
			u.givenUp[what.Name] = true
		}
	}
}

// destroy takes the name of a claim or a volume.
func (u *user) destroy(name string) {
	marked, err := u.anyService().DestroyVolume(background, api.DefaultNamespace, name)
	u.did("destroy "+name, err)
	for _, each := range marked {
		if each.Kind == api.KindVolume {
			u.condemned[each.Name] = true
		}
	}
}

// release takes a workload's name or a point's path. It is refused for what is
// wanted, so it may be tried on anything.
func (u *user) release(m *machine, name string) {
	_, err := u.service(m).ReleaseVolume(background, "", name)
	if !u.did("release "+short(name)+" on "+m.name, err) {
		return
	}
	if w := u.workload(name); w != nil {
		m.permit(w)
	}
	named, _ := layout.ParsePoint(strings.TrimPrefix(name, rootPath+"/"))
	for _, p := range m.points {
		if p.Point == named || named == (layout.Point{Volume: p.Volume}) {
			m.permits[p.Target] = u.world.unique()
			m.discards[p.Target] = u.world.unique()
		}
	}
}

func (u *user) drain(m *machine) {
	if u.did("drain "+m.name, cluster.Drain(background, client{world: u.world}, m.name)) {
		m.permitUnmount(u.workloads...)
	}
}

func (u *user) resume(m *machine) {
	u.did("resume "+m.name, cluster.Resume(background, client{world: u.world}, m.name))
}

// fence is the operator's word, and the operator has made sure of it.
func (u *user) fence(m *machine) {
	m.powerOff(true)
	u.did("fence "+m.name, cluster.Fence(background, client{world: u.world}, m.name, "operator", u.world.now))
}

func (u *user) forget(m *machine) {
	if u.did("forget "+m.name, cluster.Forget(background, client{world: u.world}, m.name, u.world.now)) {
		m.everForgotten = true
	}
}

// permit lets the workloads' volumes be unmounted, and their scratch space deleted.
func (m *machine) permit(workloads ...*workload) {
	m.permitUnmount(workloads...)
	for _, w := range workloads {
		for _, each := range w.uses {
			m.discards[each.target] = m.world.unique()
		}
	}
}

func (m *machine) permitUnmount(workloads ...*workload) {
	for _, w := range workloads {
		for _, each := range w.uses {
			m.permits[each.target] = m.world.unique()
		}
	}
}

// local is what the API service knows of its machine.
type local struct{ *machine }

func (l local) Get(key string) (model.Note, bool) {
	if l.process == nil {
		return model.Note{}, false
	}
	return l.process.board.Get(key)
}

func (l local) List(prefix string) map[string]model.Note {
	if l.process == nil {
		return nil
	}
	return l.process.board.List(prefix)
}

func (l local) Check(ctx context.Context, workload api.Ref) error {
	if l.process != nil {
		for _, task := range l.process.node.Check(workload) {
			task.Done(task.Run(ctx))
		}
	}
	return nil
}

func (l local) Release(_ context.Context, namespace, name string) ([]api.Ref, error) {
	if l.process == nil {
		return nil, errKilled
	}
	_, err := l.process.node.Release(namespace, name)
	return nil, err
}

func (l local) Drivers() (connected []api.Driver) {
	for _, k := range l.world.backend.kinds {
		if !l.absent[k.Name] {
			connected = append(connected, api.Driver{Meta: api.Meta{Name: k.Name}, Status: api.DriverStatus{Status: api.Status{State: api.StateReady}}})
		}
	}
	return connected
}

func (l local) Warnings() []string { return nil }

func (l local) Accept(context.Context, string) ([]api.Acceptance, error) { return nil, nil }
