package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Found is a staging or target directory that exists when belay starts, as one
// listing of the root and one read of the mount table show it.
type Found struct {
	Point layout.Point
	// Mounted is set if anything is mounted at or below its mount point. The
	// fields after it describe that mount.
	Mounted    bool
	Filesystem Filesystem
	ReadOnly   bool
	// Label is the mount's SELinux context option.
	Label string
}

// Start is what a node knows as it starts, besides its journal.
type Start struct {
	Boot  string
	Found map[layout.Point]Found
	// Brief keeps a target confirmed if it was so in this boot and is still mounted.
	Brief bool
}

// Reload decodes a record from the journal. What an earlier process confirmed
// becomes uncertain, because anything may have happened since.
func Reload(id string, stored []byte, start Start, now time.Time) (*Record, error) {
	r := new(Record)
	if err := json.Unmarshal(stored, r); err != nil {
		return nil, err
	}
	rebooted := r.Boot != start.Boot
	if rebooted {
		r.Boot, r.Filesystems, r.Dead = start.Boot, nil, false
	}
	// Only a driver's word that the volume is in use holds for as long as it is mounted.
	if rebooted || !start.Brief && r.Growth != nil && r.Growth.State != api.GrowthDeferred {
		r.Growth = nil
	}
	if r.Stage == Confirmed {
		r.Stage = Uncertain
	}
	if r.Exclusive() {
		r.Filesystems = r.FilesystemsWith(start.Found[layout.Point{Volume: id}].Filesystem)
	}
	for i := range r.Targets {
		t := &r.Targets[i]
		found, exists := start.Found[layout.Point{Volume: id, Target: t.ID}]
		// A raw block target may be a device node or a link, which no mount table shows.
		block := t.Use.Source.Block
		unmounted := !found.Mounted && !block
		switch {
		case found.Mounted:
			t.Mount = Serving
		case block && !rebooted:
			t.Mount = Assumed
		case exists && unmounted:
			t.Mount = Bare
		}
		switch {
		case rebooted:
			t.Filesystem, t.NeedsRestart = Filesystem{}, time.Time{}
		case unmounted && t.Phase.Up() && t.HandedOut():
			t.NeedsRestart = now
		}
		if t.Phase == Confirmed && (!start.Brief || rebooted || unmounted) {
			t.Phase = Uncertain
		}
	}
	return r, nil
}

// NeedsRecord reports whether a directory that the record does not cover must
// be added to it. If not, the directory is an orphan.
func NeedsRecord(record *Record, found Found, journalLost bool) bool {
	return found.Mounted || journalLost && !record.unstaging()
}

// MayBePublished reports whether a use that has no target in the record may
// have been published all the same. That takes a lost journal or a directory
// that is still there, and a hold if the volume needs one.
func MayBePublished(u *Use, record *Record, held bool, orphans []layout.Point, journalLost bool) bool {
	hasDirectory := slices.ContainsFunc(orphans, func(orphan layout.Point) bool { return orphan.Target == u.Target })
	switch {
	case !journalLost && !hasDirectory, record.Target(u.Target) != nil:
		return false
	case !held && !u.Source.Traits().NodeLocal:
		return false
	default:
		// A use that has to wait was never published.
		return !record.unstaging() && record.conflict(u) == ""
	}
}

// Rebuild returns the record with a directory that it lacked, and with all that
// the directory's marker says. The record and the marker may be nil.
func Rebuild(record *Record, found Found, marker *Record, boot string) *Record {
	r := &Record{Boot: boot}
	if record != nil {
		r = record.clone()
	}
	if !r.Identified() && marker.Identified() {
		r.Source, r.NodeID, r.Group, r.UUID = marker.Source, marker.NodeID, marker.Group, marker.UUID
		r.Stages, r.Label = r.Stages || marker.Stages, cmp.Or(r.Label, marker.Label)
		r.Position = marker.Position
		r.Position.Revision = 0 // a marker is not rewritten for a new epoch
	}
	if !r.Stage.Up() {
		r.Stage = Uncertain
	}
	if found.Point.Target == "" {
		r.Stages = true
	} else {
		// Each publish writes the marker anew, so it has the boot of the last.
		rebooted := marker != nil && marker.Boot != "" && marker.Boot != boot
		r.ensure(found.Point.Target).rebuild(found, marker.Target(found.Point.Target), rebooted)
	}
	if found.Mounted && !r.Identified() {
		r.Label = cmp.Or(found.Label, r.Label)
	}
	if !r.Identified() || r.Exclusive() {
		r.Filesystems = r.FilesystemsWith(found.Filesystem)
	}
	return r
}

func (t *Target) rebuild(found Found, marked *Target, rebooted bool) {
	if t.Phase == Absent {
		t.Phase = Undoing // the record has it as unpublished, yet its directory is there
	} else if marked != nil {
		t.Workload, t.UID, t.Use = marked.Workload, marked.UID, marked.Use
	}
	if found.Mounted || t.Use.Source.Block && !rebooted {
		t.Mount = Serving
	}
}

// markerFormat is the version of the marker.
const markerFormat = 1

// marker is the file beside each mount point, from which a lost journal is
// rebuilt. It has the record, with no target but that of its own directory.
type marker struct {
	Format int `json:"format"`
	Record
}

// Marker returns the marker for a target's directory or, if the target is nil,
// for the staging directory.
func (r *Record) Marker(t *Target) []byte {
	m := marker{Format: markerFormat, Record: *r}
	m.Targets, m.Filesystems, m.Size, m.Growth = nil, nil, 0, nil
	if t != nil {
		m.Targets = []Target{{ID: t.ID, Workload: t.Workload, UID: t.UID, Use: t.Use}}
	}
	return model.Encode(m)
}

// ReadMarker decodes a directory's marker. One that is damaged or is of another
// volume gives an empty record, and one of a newer format is an error.
func ReadMarker(data []byte, point layout.Point, root string) (*Record, error) {
	var m marker
	err := json.Unmarshal(data, &m)
	if err == nil && m.Format > markerFormat {
		return nil, fmt.Errorf("%s has format %d, and this belay reads up to %d; upgrade belay", point.Marker(root), m.Format, markerFormat)
	}
	if m.Format != markerFormat || m.Source.ID() != point.Volume {
		return &Record{}, nil
	}
	return &m.Record, nil
}
