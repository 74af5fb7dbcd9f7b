package points

import (
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/driver/dir"
	"github.com/belay-storage/belay/internal/driver/disk"
)

// checkPlace changes a probe's result to Displaced if the volume's data has been moved or
// removed. For a disk that has turned read-only, it gives the cause if the pool shows one.
func (h *Host) checkPlace(p *pinned, expect node.Expectation, sighting node.Sighting) (node.Sighting, error) {
	trouble, err := h.displaced(p, expect)
	if trouble != "" {
		sighting.Health, sighting.Detail = node.Displaced, trouble
	}
	if sighting.Health == node.TurnedReadOnly && expect.Driver == builtin.Disk {
		conditions, _ := disk.Driver{Root: h.root}.Conditions(expect.Handle) // without them, the kernel's log has the cause
		if troubles := conditions[expect.Handle].Troubles; len(troubles) > 0 {
			sighting.Detail = p.path + " has turned read-only: " + troubles[0].String()
		}
	}
	return sighting, err
}

// displaced returns advice if a built-in volume's mount shows data that is no longer at
// its path in the pool. Otherwise it returns nothing.
func (h *Host) displaced(p *pinned, expect node.Expectation) (string, error) {
	if expect.Driver == builtin.Dir && p.mounted {
		return dir.Driver{Root: h.root}.Displaced(expect.Handle, p.mount), nil
	}
	if expect.Driver != builtin.Disk {
		return "", nil
	}
	shown, mountedAt := p.mount.Device, p.path
	if raw, ok := p.raw(expect.Block); ok {
		shown, mountedAt = raw.Device, ""
	}
	if shown != expect.Filesystem.Device { // it is not the device that was verified
		return "", nil
	}
	return disk.Driver{Root: h.root}.Displaced(expect.Handle, "/dev/"+deviceName(shown), mountedAt)
}
