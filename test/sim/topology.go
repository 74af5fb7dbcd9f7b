package sim

import (
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
)

const zoneKey = "example.com/zone"

var zones = []string{"east", "west"}

// place chooses a new volume's zone. As CSI allows, a driver that is asked for
// no zone takes any.
func (w *world) place(v *volume, request driver.CreateRequest) {
	v.zone = pick(w, zones)
	if asked := slices.Concat(request.Preferred, request.Requisite); len(asked) > 0 {
		v.zone = asked[0][zoneKey]
	}
	if w.wrongZone {
		v.zone = zones[0]
	}
	w.say("%v is made in zone %s", v, v.zone)
	if c := v.claim; c != nil && c.zone != "" && c.zone != v.zone {
		w.violate(inTopology, "%v is made in zone %s, and its class allows only %s", v, v.zone, c.zone)
	}
}

// topologyOf is what a driver says of where a volume can be reached.
func (w *world) topologyOf(v *volume) []map[string]string {
	if v.zone == "" || w.untoldZone {
		return nil
	}
	return []map[string]string{{zoneKey: v.zone}}
}

// checkZone comes before a volume is attached, staged or published on a machine.
func (m *machine) checkZone(v *volume) {
	if m.toldZoneLate && !v.kind.Attaches {
		return // the controller had only the old zone to go by
	}
	if v.zone != "" && v.zone != m.zone {
		m.world.violate(inTopology, "%v is in zone %s, and is brought to %s in zone %s", v, v.zone, m.name, m.zone)
	}
}

// outOfReach reports whether a claim's volume is in another zone than the
// machine, or would have to be made in one.
func (w *world) outOfReach(c *claim, m *machine) bool {
	if c.zone != "" {
		return c.zone != m.zone
	}
	v := w.backend.byID(c.id())
	return v != nil && v.zone != "" && v.zone != m.zone && w.store.has(model.Key(ref(api.KindVolume, c.volume)))
}
