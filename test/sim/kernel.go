package sim

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/node"
	"github.com/belay-storage/belay/internal/core/records"
)

// machine is a host: its kernel, its disk, and the belay that runs on it.
type machine struct {
	world   *world
	name    string
	boot    string
	off     bool
	process *process
	journal journal
	hardware
	// points is every point that was ever made, so that each keeps its history.
	points []*point
	// foreign holds mounts of volumes that belay did not make, as a container's,
	// and raw devices that a process has open.
	foreign []*filesystem
	// devices maps this boot's device numbers to the volumes that are attached.
	devices []*volume
	// absent holds the CSI drivers that are not running.
	absent map[string]bool
	// newcomer is set if the machine first joined after the store was last lost or restored.
	newcomer bool
	// everCut is set once the power has been cut.
	everCut bool
	// cutOff is set while the machine cannot reach the store.
	cutOff bool
	// everDoomed is set once a fence has been intended, everFenced once one has
	// stood in for a teardown, and everForgotten once the node was given up.
	everDoomed, everFenced, everForgotten bool
	// permits holds, by target, when its source last said that it may be torn down.
	// discards holds when it last said that scratch space may be deleted.
	permits, discards map[string]int
	// volumeRecords holds package records' files, by volume ID.
	volumeRecords map[string]records.Record
	// poolFull is set while no new volume or record has room.
	poolFull bool
	// seen is how far a sole host's store had come when belay last ran.
	seen model.Revision
	// storeRoom is how many bytes the disk of a sole host's store can promise.
	storeRoom int
	// zone is what zoned drivers report as the machine's topology.
	zone string
	// changedZone is set once the root has moved to another zone, and toldZoneLate
	// once belay has started since without a driver to say so.
	changedZone, toldZoneLate bool
}

// point is a directory beneath the root, and what is mounted in it.
type point struct {
	layout.Point
	path   string
	exists bool
	marker []byte
	mount  *mount
	// subPath is the filesystem of which a part is bound beside the mount.
	subPath *filesystem
	// edition is that of the secret whose files were last published there.
	edition string
	// called is how far the driver's calls at the point have come.
	called progress
	// disturbed is set from a change behind belay's back until belay next looks.
	disturbed bool
}

type progress int

const (
	undone progress = iota
	begun
	done
	undoing
)

// mount is a filesystem at a point.
type mount struct {
	*filesystem
	// handed is set once a workload has been told that the mount is ready.
	handed bool
}

// filesystem is a superblock, which all its binds share. One with no volume is
// the root's own: a bind of a bare staging directory. A raw one is a block device.
type filesystem struct {
	volume     *volume
	number     uint64
	label      string
	raw        bool
	dead, hung bool
	// untraceable is set once a fault has removed a point's mount of it.
	untraceable bool
}

func (f *filesystem) identity() node.Filesystem {
	if f.raw {
		return node.Filesystem{Device: f.number, Raw: true}
	}
	return node.Filesystem{Device: f.number, Root: "/"}
}

func (p *point) hasMount() bool { return p.mount != nil || p.subPath != nil }

func (m *machine) at(where layout.Point) *point {
	p := find(m.points, func(p *point) bool { return p.Point == where })
	if p == nil {
		p = &point{Point: where, path: where.Mount(rootPath)}
		m.points = append(m.points, p)
	}
	return p
}

func (m *machine) atPath(path string) *point {
	return find(m.points, func(p *point) bool { return p.path == path })
}

func (m *machine) mounted() []*point {
	return slices.DeleteFunc(slices.Clone(m.points), func(p *point) bool { return p.mount == nil })
}

// showing returns a mount of the volume, at a point or not, that passes the test.
func (m *machine) showing(v *volume, test func(*filesystem) bool) *filesystem {
	for _, p := range m.points {
		if p.mount != nil && p.mount.volume == v && test(p.mount.filesystem) {
			return p.mount.filesystem
		}
		if p.subPath != nil && p.subPath.volume == v && test(p.subPath) {
			return p.subPath
		}
	}
	return find(m.foreign, func(f *filesystem) bool { return f.volume == v && test(f) })
}

func alive(f *filesystem) bool { return !f.dead }
func dead(f *filesystem) bool  { return f.dead }
func anyway(*filesystem) bool  { return true }

func (m *machine) setMount(p *point, f *filesystem) {
	p.mount = nil
	if f != nil {
		p.mount = &mount{filesystem: f}
	}
}

// disturb changes the mount table behind belay's back.
func (m *machine) disturb(p *point, f *filesystem) {
	if p.mount != nil {
		p.mount.untraceable = true
	}
	m.setMount(p, f)
	m.raiseMountEvent(p)
}

func (m *machine) raiseMountEvent(p *point) {
	p.disturbed = true
	switch w, process := m.world, m.process; {
	case process == nil:
	case w.flakiness > 0 && w.oneIn(4):
		w.say("the event is missed")
		w.needsAudit = true
	default:
		w.postpone(deferred{what: mountEvent, process: process, do: func() { process.node.Suspect(p.Point) }})
	}
}

const mountEvent = "a mount event"

// breakFilesystem makes every mount of it answer EIO, which raises no event.
func (m *machine) breakFilesystem(f *filesystem) {
	f.dead = true
	m.world.needsAudit = true
	for _, p := range m.points {
		p.disturbed = p.disturbed || p.mount != nil && p.mount.filesystem == f
	}
}

// forgetUntraceable ends the foreign mounts that a new process cannot know of.
// What a volume was mounted as is a result, which may wait in memory; if a fault
// has also taken the mount or the journal, nothing ties the two together.
func (m *machine) forgetUntraceable() {
	m.foreign = slices.DeleteFunc(m.foreign, func(f *filesystem) bool {
		shown := slices.ContainsFunc(m.points, func(p *point) bool { return p.mount != nil && p.mount.filesystem == f })
		return !shown && (f.untraceable || m.journal.everLost) && !m.journal.read(f.volume.id).saw(f)
	})
}

func (m *machine) survey() []node.Found {
	var found []node.Found
	for _, p := range m.points {
		if p.exists && p.mount != nil {
			found = append(found, node.Found{Point: p.Point, Mounted: true, Filesystem: p.mount.identity(), Label: p.mount.label})
		} else if p.exists {
			found = append(found, node.Found{Point: p.Point})
		}
	}
	return found
}

func busy(message string) error { return &driver.Error{Code: driver.Busy, Message: message} }

// host implements node.Host.
type host struct{ *machine }

func (h host) do(effect string, where layout.Point, do func(*point) error) error {
	w := h.world
	subject := w.backend.byID(where.Volume)
	if w.sharedGuard && effect == "Clear" && w.stuck != nil {
		subject = w.stuck
	}
	if !w.pause(effect, subject) {
		return errKilled
	}
	if effect != "Probe" {
		w.checkSynced(effect)
	}
	fate, err := w.fateOf(effect, failsBefore, failsAfter), errInjected
	if fate != failsBefore {
		err = do(h.at(where))
	}
	if w.trace != nil {
		w.say("%s: %s %s%v: %v", h.name, effect, short(where.Dir("")), fate, err)
	}
	if fate == failsAfter {
		return errInjected
	}
	return err
}

func (h host) Prepare(_ context.Context, where layout.Point, marker []byte) error {
	return h.do("Prepare", where, func(p *point) error {
		h.world.checkNoSecret("a marker", marker)
		p.exists = true
		p.marker = marker
		return nil
	})
}

func (h host) Finish(_ context.Context, request node.FinishRequest) (seen node.Sighting, err error) {
	request.Filesystem = node.Filesystem{}
	err = h.do("Finish", request.Point, func(p *point) error {
		seen = h.examine(p, request.Expectation)
		if seen.Health == node.Healthy && p.mount != nil {
			h.bindSubPath(p, request.Expectation)
		}
		p.disturbed = p.disturbed && seen.Health != node.Healthy
		return nil
	})
	return seen, err
}

func (h host) Probe(_ context.Context, expect node.Expectation) (seen node.Sighting, err error) {
	err = h.do("Probe", expect.Point, func(p *point) error {
		seen = h.examine(p, expect)
		if seen.Health == node.Healthy && len(expect.SubPaths) > 0 && p.subPath == nil {
			seen.Health = node.Unmounted
			seen.Detail = "the subPath is not mounted"
		}
		p.disturbed = p.disturbed && (seen.Health != node.Healthy || expect.Filesystem == node.Filesystem{})
		return nil
	})
	return seen, err
}

func (h host) examine(p *point, expect node.Expectation) node.Sighting {
	if h.world.blindHost && p.exists {
		return node.Sighting{Filesystem: node.Filesystem{Device: 1}}
	}
	if p.mount == nil {
		return node.Sighting{Health: node.Unmounted, Detail: "nothing is mounted"}
	}
	seen := node.Sighting{Filesystem: p.mount.identity()}
	if v := p.mount.volume; v != nil && !p.mount.raw && (v.kind.Attaches || v.kind.Name == builtin.Disk) {
		seen.UUID = v.handle
	}
	switch {
	case p.mount.dead:
		seen.Health = node.Dead
	case p.mount.hung:
		seen.Health = node.Hung
	case p.mount.volume == nil, expect.Block && !p.mount.raw, expect.UUID != "" && seen.UUID != "" && seen.UUID != expect.UUID,
		expect.Filesystem != node.Filesystem{} && expect.Filesystem != seen.Filesystem:
		seen.Health = node.Wrong
	default:
		return seen
	}
	seen.Detail = "the mount is " + string(seen.Health)
	return seen
}

func (h host) UnmountExtras(_ context.Context, where layout.Point) (found []node.Filesystem, err error) {
	err = h.do("UnmountExtras", where, func(p *point) error {
		h.unbindSubPath(p)
		if p.mount != nil {
			found = append(found, p.mount.identity())
		}
		return nil
	})
	return found, err
}

func (h host) ClearObstacles(_ context.Context, where layout.Point) (string, error) {
	return "", h.do("ClearObstacles", where, func(p *point) error {
		if p.mount != nil && p.mount.dead {
			h.setMount(p, nil)
		}
		return nil
	})
}

func (h host) CheckUnused(_ context.Context, request node.UnusedRequest) error {
	return h.do("CheckUnused", layout.Point{Volume: request.Volume}, func(staging *point) error {
		asked := func(f *filesystem) bool {
			return f.volume != nil && slices.Contains(request.Filesystems, f.identity()) &&
				(!request.Staged || staging.mount != nil && staging.mount.filesystem == f)
		}
		for _, p := range h.points {
			if p.mount != nil && p.Volume == request.Volume && asked(p.mount.filesystem) && (p != staging || !request.Staged) {
				return busy("the volume is still mounted at " + p.path)
			}
			if p.subPath != nil && p.Volume == request.Volume && asked(p.subPath) {
				return busy("a subPath of the volume is still mounted beside " + p.path)
			}
		}
		switch user := find(h.foreign, asked); {
		case user == nil, user.raw && h.world.unseenOpener:
			return nil
		case user.raw:
			return busy("the device is still open in a container")
		default:
			return busy("the volume is still mounted in a container")
		}
	})
}

func (h host) Clear(_ context.Context, where layout.Point) (string, error) {
	return "", h.do("Clear", where, func(p *point) error {
		if p.mount != nil && h.world.recursiveClear {
			h.world.backend.erase(p.mount.volume)
		} else if p.hasMount() {
			return busy("something is mounted at " + p.path)
		}
		if h.world.strandedSubPath && p.Target != "" {
			p.subPath = &filesystem{number: 1}
		}
		p.exists = false
		return nil
	})
}

func (h host) UnmountAll(_ context.Context, where layout.Point) error {
	return h.do("UnmountAll", where, func(p *point) error {
		h.checkUnmount(p)
		h.setMount(p, nil)
		p.called = undone
		return nil
	})
}
