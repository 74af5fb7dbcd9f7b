package sim

import "github.com/belay-storage/belay/internal/core/node"

// bindSubPath follows the check of a healthy mount. It replaces a bind of
// another filesystem.
func (h host) bindSubPath(p *point, expect node.Expectation) {
	if len(expect.SubPaths) > 0 && !h.world.unboundSubPath {
		p.subPath = p.mount.filesystem
	}
}

// unbindSubPath holds the bind to the same rule as the mount beside it.
func (h host) unbindSubPath(p *point) {
	if p.subPath != nil && !h.world.keptSubPath {
		h.checkUnmount(p)
		p.subPath = nil
	}
}

// unmountSubPath takes a bind away behind belay's back.
func (m *machine) unmountSubPath(p *point) {
	if p != nil && p.subPath != nil {
		m.world.say("%s: the subPath of %s vanishes", m.name, short(p.path))
		p.subPath = nil
		m.raiseMountEvent(p)
	}
}
