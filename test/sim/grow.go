package sim

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/store"
)

const (
	// claimSize is what every claim is declared with, and what a resize adds.
	claimSize = 1 << 30
	// tooLarge is refused by every driver that is asked at its controller.
	tooLarge = 1 << 50
)

// sizes is how far a volume has grown. Both are zero until it has.
type sizes struct {
	// size is the storage's, and filled that of the filesystem in it.
	size, filled int64
}

// chooseExpansion gives a CSI driver one of the ways to grow a volume, or none.
func (w *world) chooseExpansion(k *kind) {
	k.Expands, k.ExpandsOnNode = !w.oneIn(4), !w.oneIn(3)
	k.ExpandsOffline = k.Expands && w.oneIn(3)
}

func (u *user) resize(c *claim) {
	size := int64(claimSize)
	if volume := stored[model.Volume](u.world, model.Key(ref(api.KindVolume, c.volume))); volume != nil {
		size += max(volume.Spec.Size, claimSize)
	}
	if c.kind.Expands && u.world.oneIn(5) {
		size = tooLarge
	}
	_, err := u.anyService().ResizeVolume(background, api.DefaultNamespace, c.name, size)
	if u.did("resize "+c.name, err) && size != tooLarge {
		c.largest = max(c.largest, size)
	}
}

func (d plugin) Expand(_ context.Context, request driver.ExpandRequest) (model.Expanded, error) {
	w := d.world
	if !d.kind.Expands {
		return model.Expanded{OnNode: true, OnlyOnNode: true}, nil
	}
	v := w.backend.named(d.kind, request.Volume.Handle, d.machine)
	check := func() {
		if d.kind.ExpandsOffline && slices.ContainsFunc(w.machines, func(m *machine) bool { return m.attachment(v) != nil && m.attachment(v).Held }) && !w.flawed() {
			w.violate(callOrder, "%v is to grow offline while a node holds it", v)
		}
	}
	err := d.control("Expand", v, check, func() bool { return true }, func() error {
		switch {
		case !v.exists:
			return notFound(v)
		case request.Size <= v.size:
		case request.Size == tooLarge, d.machine.poolFull:
			return &driver.Error{Code: driver.Exhausted, Message: "there is no room"}
		default:
			v.size = request.Size
		}
		return nil
	})
	return model.Expanded{Size: v.size, OnNode: d.kind.ExpandsOnNode}, err
}

// flawed reports whether the store may lack a hold, or have one that counts for nothing.
func (w *world) flawed() bool {
	return w.store.rewound || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.everFenced || m.everForgotten })
}

func (d plugin) ExpandOnNode(_ context.Context, request driver.ExpandOnNodeRequest) error {
	w, p := d.world, d.machine.atPath(request.Path)
	v := w.backend.named(d.kind, request.Volume.Handle, d.machine)
	check := func() {
		switch {
		case p.called == undone && !d.machine.journal.everLost:
			w.violate(callOrder, "%v is to grow at %s, where it was never set up", v, p.path)
		case d.kind.Expands && request.Size > v.size:
			w.violate(callOrder, "%v is to grow on %s before its storage has", v, d.machine.name)
		}
	}
	grown := false
	err := d.call("ExpandOnNode", v, check, func() error {
		grown, v.size, v.filled = true, max(v.size, request.Size), max(v.filled, request.Size)
		return nil
	})
	if err == nil && !grown {
		return errInjected // no caller could tell that a driver has lied about this
	}
	return err
}

// requireGrowth wants each volume at the size that its claim asks for, and at no size
// that nobody asked for, wherever a workload has it.
func (w *world) requireGrowth() {
	for _, c := range w.user.claims {
		declared := stored[model.Claim](w, model.Key(ref(api.KindClaim, c.name)))
		if declared == nil || declared.Volume == "" || !declared.Deleted.IsZero() || w.beyondRepair(&use{claim: c}) {
			continue
		}
		volume := stored[model.Volume](w, model.Key(ref(api.KindVolume, declared.Volume)))
		if volume == nil || volume.Provision != nil || !volume.Deleted.IsZero() {
			continue
		}
		var home *machine
		if volume.Node != "" {
			home = w.machine(volume.Node)
		}
		v := w.backend.named(c.kind, volume.Spec.CSI.Handle, home)
		awaitsRelease := c.kind.ExpandsOffline && w.inUse(v)
		switch {
		case v.size > c.largest:
			w.violate(converges, "%v has grown to %d, which nobody asked for", v, v.size)
		case c.kind.Expands && volume.Spec.Size > max(v.size, claimSize):
			w.violate(converges, "%v is said to have %d bytes, and has %d", v, volume.Spec.Size, v.size)
		case declared.Exceeds(volume) && !awaitsRelease && !w.lacksSecret(c):
			w.violate(converges, "%v has %d bytes, and its claim asks for %d", v, volume.Spec.Size, declared.Size())
		case v.filled < volume.NodeSize() && w.isReady(v) && !w.flawed():
			w.violate(converges, "%v is in use with %d of its %d bytes", v, v.filled, volume.NodeSize())
		}
	}
}

func (w *world) lacksSecret(c *claim) bool { return c.secrets && !w.store.has(model.Key(secretRef)) }

func (w *world) inUse(v *volume) bool {
	return slices.ContainsFunc(w.store.list(model.NodesPrefix), func(entry store.Entry) bool {
		at := model.Parse(entry.Key)
		if at.Kind != model.KindAssignment {
			return at.Kind == api.KindAttachment && at.Name == v.id
		}
		return slices.ContainsFunc(stored[model.Assignment](w, entry.Key).Uses, func(u model.Use) bool { return u.Source.ID() == v.id })
	})
}

func (w *world) isReady(v *volume) bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool {
		return slices.ContainsFunc(m.process.ready, func(r readiness) bool { return r.holds() && r.point.mount.volume == v })
	})
}
