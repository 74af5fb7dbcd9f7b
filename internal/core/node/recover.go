package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/core/layout"
)

// Recovery is what a node starts from. Gathering it takes no store, driver or
// network, and touches no volume.
type Recovery struct {
	// Records is the journal's content, and Lost says that some may be missing.
	Records map[string][]byte
	Lost    bool
	Found   []Found
	// Marker reads the file beside a point, and returns nil if it cannot.
	Marker func(layout.Point) []byte
	// Passive is set for a node that lasts for one command. It believes a
	// confirmation of this boot that the mount table still bears out, and so
	// leaves other workloads' drivers alone.
	Passive bool
}

// Recover brings back every volume that belay may have touched, as uncertain.
func (n *Node) Recover(from Recovery) error {
	n.rebuilding = from.Lost
	found := make(map[layout.Point]Found, len(from.Found))
	for _, f := range from.Found {
		found[f.Point] = f
	}
	for _, id := range sortedKeys(from.Records) {
		r := new(record)
		if json.Unmarshal(from.Records[id], r) != nil {
			n.rebuilding = true
			n.news = append(n.news, fmt.Sprintf("the journal's record of volume %s could not be read, and was rebuilt", id))
			n.setIntent(id, n.volume(id), nil)
			continue
		}
		n.reload(id, r, found, from.Passive)
		n.volumes[id].stored = sha256.Sum256(from.Records[id])
	}
	for _, f := range from.Found {
		v := n.volume(f.Point.Volume)
		switch {
		case v.record.covers(f.Point):
		case f.Mounted || n.rebuilding && !v.record.leaving():
			if err := n.rebuild(v, f, from.Marker(f.Point)); err != nil {
				return err
			}
		default:
			v.orphans = append(v.orphans, f.Point)
		}
	}
	n.markAll()
	return nil
}

func (n *Node) reload(id string, r *record, found map[layout.Point]Found, passive bool) {
	rebooted := r.Boot != n.config.Boot
	if rebooted {
		r.Boot, r.Filesystems, r.Dead = n.config.Boot, nil, false
	}
	if r.Stage == confirmed {
		r.Stage = uncertain
	}
	if r.exclusive() {
		r.saw(found[layout.Point{Volume: id}].Filesystem)
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		f, exists := found[layout.Point{Volume: id, Target: t.ID}]
		t.bare = exists && !f.Mounted && !t.Use.Source.Block
		t.serving = f.Mounted || t.Use.Source.Block && !rebooted
		switch {
		case rebooted:
			t.Filesystem, t.NeedsRestart = Filesystem{}, time.Time{}
		case t.Phase.up() && t.Filesystem != Filesystem{} && !f.Mounted && !t.Use.Source.Block:
			t.NeedsRestart = n.config.Engine.Now()
		}
		if t.Phase == confirmed && (!passive || rebooted || !f.Mounted && !t.Use.Source.Block) {
			t.Phase = uncertain
		}
	}
	n.volume(id).record = r
}

// rebuild adds a point that the journal lacks to its volume's record, with all
// that its marker still says.
func (n *Node) rebuild(v *volume, f Found, data []byte) error {
	var m marker
	if json.Unmarshal(data, &m) == nil && m.Format > markerFormat {
		return fmt.Errorf("%s has format %d, and this belay reads up to %d; upgrade belay",
			f.Point.Marker(n.config.Root), m.Format, markerFormat)
	}
	if m.Format != markerFormat || m.Source.ID() != f.Point.Volume {
		m = marker{}
	}
	r := &record{Stage: uncertain, Boot: n.config.Boot}
	if v.record != nil {
		r = v.record.clone()
	}
	if !r.identified() && m.identified() {
		r.Source, r.NodeID, r.Group, r.UUID, r.Standing = m.Source, m.NodeID, m.Group, m.UUID, m.Standing
		r.Standing.Revision = 0 // a marker is not rewritten for a new epoch
		r.Stages, r.Label = r.Stages || m.Stages, cmp.Or(r.Label, m.Label)
	}
	if !r.Stage.up() {
		r.Stage = uncertain
	}
	if f.Point.Target == "" {
		r.Stages = true
	} else if t := r.ensure(f.Point.Target); t.Phase == absent {
		t.Phase = undoing
	} else if known := m.target(t.ID); known != nil {
		t.Workload, t.UID, t.Use = known.Workload, known.UID, known.Use
	}
	if t := r.target(f.Point.Target); t != nil {
		t.serving = f.Mounted || t.Use.Source.Block
	}
	if f.Mounted && !r.identified() {
		r.Label = cmp.Or(f.Label, r.Label)
	}
	if !r.identified() || r.exclusive() {
		r.saw(f.Filesystem)
	}
	n.setIntent(f.Point.Volume, v, r)
	return nil
}

// claimPoints is the store's part in recovery. A target that an assignment
// names may have been published if its point exists or the journal was lost,
// provided that the volume is held or needs no hold.
func (n *Node) claimPoints() {
	for _, id := range n.ids() {
		v := n.volumes[id]
		for _, u := range n.desired(id, v).uses {
			point := layout.Point{Volume: id, Target: u.target}
			possible := u.Source.Traits().NodeLocal || v.attachment != nil && v.attachment.Held
			if !possible || v.record.target(u.target) != nil || !n.rebuilding && !slices.Contains(v.orphans, point) {
				continue
			}
			if v.record.leaving() || v.record != nil && clash(v.record, &u) != "" {
				continue // it had to wait, so it was never published
			}
			_ = n.rebuild(v, Found{Point: point}, nil) // only a marker can fail it
		}
	}
	n.rebuilding = false
}

// Sweep takes a listing of the points on disk. Those that no record covers are
// removed under their volume's lock, and stay for as long as they hold a mount.
func (n *Node) Sweep(points []layout.Point) {
	for _, point := range points {
		if v := n.volume(point.Volume); !v.record.covers(point) && !slices.Contains(v.orphans, point) {
			v.orphans = append(v.orphans, point)
			n.work.Mark(point.Volume)
		}
	}
}
