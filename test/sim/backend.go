package sim

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// kind is a driver's nature.
type kind struct {
	model.DriverInfo
	csi bool
	// local volumes are on one machine.
	local bool
	// naive drivers take whatever is at a path for what they mounted: they bind a
	// bare staging directory, and say yes to a dead mount.
	naive bool
	// stats is set if a teardown first looks at the mount, and so fails on a dead one.
	stats bool
	// zoned drivers make volumes that can be reached from one zone only.
	zoned bool
}

var (
	dir         = &kind{DriverInfo: model.DriverInfo{Name: builtin.Dir, Provisions: true, Expands: true}, local: true}
	disk        = &kind{DriverInfo: model.DriverInfo{Name: builtin.Disk, Provisions: true, Stages: true, Expands: true, ExpandsOnNode: true}, local: true}
	emptyDir    = &kind{DriverInfo: model.DriverInfo{Name: builtin.EmptyDir}, local: true}
	secretFiles = &kind{DriverInfo: model.DriverInfo{Name: builtin.Secret}, local: true}
	nfs         = &kind{DriverInfo: model.DriverInfo{Name: builtin.NFS}}
)

// tombstoneLife is for how long belay promises to undo an attach that lands late.
const tombstoneLife = 10 * time.Minute

// builtIns is how many of a backend's kinds come before its CSI drivers.
const builtIns = 5

// backend is the storage behind all the drivers.
type backend struct {
	world   *world
	kinds   []*kind
	volumes []*volume
	// abandoned holds the machines that roots have left, which stay off.
	abandoned []*machine
}

// volume is one volume's data, which stays in the list when it is deleted.
type volume struct {
	kind       *kind
	handle, id string
	// claim is the claim that it was made for, and nil for a workload's own.
	claim *claim
	// home is the machine that a local volume is on.
	home   *machine
	exists bool
	sizes
	// zone is where a zoned driver made the volume.
	zone string
	// used is set once a workload has been handed the volume.
	used     bool
	attached []*machine
	// disowned is set once a store that knew of the volume is lost or restored.
	// unrecorded lists the machines whose journals then knew nothing of it either.
	disowned   bool
	unrecorded []*machine
	// overtaken is set once a controller's call has landed after its successor
	// took over, which nothing can prevent, as CSI has no fencing token. A detach
	// that is given up on leaves the same state.
	// strayed is set if that was later than a tombstone lasts.
	overtaken, strayed bool
	// declinedTo is the last leader that was told that there is no room for the volume.
	declinedTo *term
	// cut is set once the storage has dropped an attachment by itself.
	cut bool
}

func (v *volume) String() string { return short(v.kind.Name + ":" + v.handle + "(" + v.id + ")") }

func (v *volume) raw() bool { return v.claim != nil && v.claim.raw }

func (b *backend) kind(name string) *kind {
	return find(b.kinds, func(k *kind) bool { return k.Name == name })
}

func (b *backend) byID(id string) *volume {
	return find(b.volumes, func(v *volume) bool { return v.id == id })
}

// named returns the volume of a handle, as a machine sees it. It need not exist.
func (b *backend) named(k *kind, handle string, from *machine) *volume {
	if !k.local {
		from = nil
	}
	v := find(b.volumes, func(v *volume) bool { return v.kind == k && v.handle == handle && v.home == from })
	if v == nil {
		v = &volume{kind: k, handle: handle, id: layout.VolumeID(k.Name, handle), home: from}
		b.volumes = append(b.volumes, v)
	}
	return v
}

func (b *backend) erase(v *volume) {
	if v != nil && v.exists {
		b.world.checkErasure(v)
		v.exists = false
	}
}

// device returns the number that an attached volume has on a machine in this boot.
func (m *machine) device(v *volume) int {
	if !slices.Contains(m.devices, v) {
		m.devices = append(m.devices, v)
	}
	return slices.Index(m.devices, v)
}

func (m *machine) unplug(v *volume) {
	v.attached = without(v.attached, m)
	for f := m.showing(v, alive); f != nil; f = m.showing(v, alive) {
		m.breakFilesystem(f)
	}
}

func notFound(v *volume) error {
	return &driver.Error{Code: driver.NotFound, Message: "there is no volume " + v.handle}
}

// control makes a call to the controller service. Like a real driver, it lets
// a call that timed out end before the next on that volume. What it cannot do is
// tell a deposed leader's call from its successor's. Called reports whether the
// store still calls for it.
func (d plugin) control(name string, v *volume, check func(), called func() bool, do func() error) error {
	w := d.world
	return d.call(name, v, func() {
		if d.term == w.store.leader {
			d.settle(v)
			w.checkNotPaused(name)
			check()
		}
	}, func() error {
		d.settle(v)
		if d.term != w.store.leader && !called() {
			w.say("a deposed leader's %s lands", name)
			v.overtaken = true
			w.needsAudit = true
			v.strayed = v.strayed || w.now.Sub(d.term.deposed) >= tombstoneLife
		}
		return do()
	})
}

func (v *volume) declared(w *world, test func(*model.Volume) bool) func() bool {
	return func() bool {
		declared := stored[model.Volume](w, model.Key(ref(api.KindVolume, v.handle)))
		return declared != nil && test(declared)
	}
}

func (d plugin) settle(v *volume) {
	if late := find(d.world.later, func(late *deferred) bool { return late.volume == v }); late != nil {
		d.world.land(late)
	}
}

func (d plugin) Create(_ context.Context, request driver.CreateRequest) (model.Created, error) {
	w := d.world
	v := w.backend.named(d.kind, request.Name, d.machine)
	provisioning := v.declared(w, func(s *model.Volume) bool { return s.Provision != nil })
	// A successor that has been told that the volume does not exist no longer expects it.
	expected := func() bool { return provisioning() && (v.declinedTo == nil || v.declinedTo == d.term) }
	err := d.control("Create", v, func() { w.checkCreate(request.Name) }, expected, func() error {
		if !v.exists && d.machine.poolFull {
			v.declinedTo = d.term
			return errNoRoom
		}
		v.claim = w.user.claimOf(request.Name)
		if !v.exists && d.kind.zoned {
			w.place(v, request)
		}
		v.exists = true
		return nil
	})
	return model.Created{Handle: v.handle, Topology: w.topologyOf(v)}, err
}

func (d plugin) Delete(_ context.Context, request driver.DeleteRequest) error {
	w := d.world
	v := w.backend.named(d.kind, request.Handle, d.machine)
	return d.control("Delete", v, func() { w.checkDelete(v) }, v.declared(w, func(s *model.Volume) bool { return s.Destroy }), func() error {
		if len(v.attached) > 0 || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.showing(v, anyway) != nil }) {
			return busy("the volume is in use")
		}
		w.backend.erase(v)
		return nil
	})
}

func (d plugin) Attach(_ context.Context, request driver.AttachRequest) (answer map[string]string, err error) {
	w, at := d.world, func() *machine { return d.world.machineAt(request.NodeID) }
	v := w.backend.named(d.kind, request.Volume.Handle, nil)
	err = d.control("Attach", v, func() { at().checkAttach(v) }, func() bool { return at().mayAttach(v) }, func() error {
		if !v.exists {
			return notFound(v)
		}
		m := at()
		v.attached = append(without(v.attached, m), m)
		answer = map[string]string{"device": strconv.Itoa(m.device(v)), "boot": m.boot}
		return nil
	})
	return answer, err
}

func (d plugin) Detach(_ context.Context, request driver.DetachRequest) error {
	w, at := d.world, func() *machine { return d.world.machineAt(request.NodeID) }
	v := w.backend.named(d.kind, request.Handle, nil)
	return d.control("Detach", v, func() { at().checkDetach(v) }, func() bool { return !at().mayAttach(v) }, func() error {
		at().unplug(v)
		return nil
	})
}

func (d plugin) Attachments(context.Context) (map[string][]string, error) {
	w := d.world
	if !w.pause("Attachments", nil) {
		return nil, errKilled
	}
	if w.fateOf("Attachments", failsBefore) != succeeds {
		return nil, errInjected
	}
	listing := map[string][]string{}
	for _, v := range w.backend.volumes {
		if v.kind == d.kind && v.exists {
			listing[v.handle] = nil
			for _, m := range v.attached {
				listing[v.handle] = append(listing[v.handle], m.nodeIDs...)
			}
		}
	}
	w.say("%s: Attachments: %v", d.process.name, listing)
	return listing, nil
}
