package node

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Recovery is what a node starts from. Gathering it takes no store, driver or
// network, and touches no volume.
type Recovery struct {
	// Records is the journal's content, and Lost says that some may be missing.
	Records map[string][]byte
	Lost    bool
	Found   []Found
	// Marker reads the file beside a mount point, and returns nil if it cannot.
	Marker func(layout.Point) []byte
	// Brief is set for a node that lasts for one command. It trusts a publish
	// that was confirmed in this boot and is still in the mount table, and so
	// makes no calls for other workloads.
	Brief bool
}

// Recover brings back every volume that belay may have touched, as uncertain.
func (n *Node) Recover(from Recovery) error {
	n.journalLost = from.Lost
	start := plan.Start{Boot: n.config.Boot, Found: make(map[layout.Point]Found, len(from.Found)), Brief: from.Brief}
	for _, found := range from.Found {
		start.Found[found.Point] = found
	}
	for _, id := range sortedKeys(from.Records) {
		v := n.volume(id)
		record, err := plan.Reload(id, from.Records[id], start, n.config.Engine.Now())
		if err != nil {
			n.journalLost = true
			n.recoveryWarnings = append(n.recoveryWarnings, fmt.Sprintf("the journal's record of volume %s could not be read, and was rebuilt", id))
			n.setIntent(id, v, nil)
			continue
		}
		v.record, v.journal.stored = record, sha256.Sum256(from.Records[id])
	}
	for _, found := range from.Found {
		v := n.volume(found.Point.Volume)
		if v.record.Covers(found.Point) {
			continue
		}
		if !plan.NeedsRecord(v.record, found, n.journalLost) {
			v.orphans = append(v.orphans, found.Point)
			continue
		}
		marker, err := plan.ReadMarker(from.Marker(found.Point), found.Point, n.config.Root)
		if err != nil {
			return err
		}
		n.setIntent(found.Point.Volume, v, plan.Rebuild(v.record, found, marker, n.config.Boot))
	}
	n.markAll()
	return nil
}

// recoverFromStore ends recovery once the store is read. It adds to the records
// the targets that assignments name, and that may have been published.
func (n *Node) recoverFromStore() {
	for _, id := range n.ids() {
		v := n.volumes[id]
		for _, u := range n.desired(id, v).Uses {
			if plan.MayBePublished(&u, v.record, v.held(), v.orphans, n.journalLost) {
				found := Found{Point: layout.Point{Volume: id, Target: u.Target}}
				n.setIntent(id, v, plan.Rebuild(v.record, found, nil, n.config.Boot))
			}
		}
	}
	n.journalLost = false
}

// Sweep takes a listing of the staging and target directories. Those that no record
// covers are removed under their volume's lock, but stay while they hold a mount.
func (n *Node) Sweep(points []layout.Point) {
	for _, point := range points {
		v := n.volume(point.Volume)
		if !v.record.Covers(point) && !slices.Contains(v.orphans, point) {
			v.orphans = append(v.orphans, point)
			n.volumeWork.Mark(point.Volume)
		}
	}
}
