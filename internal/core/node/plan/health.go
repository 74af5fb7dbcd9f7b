package plan

import "time"

// Health is what was found at a mount point.
type Health string

// The kinds of health.
const (
	Healthy Health = ""
	// Unmounted is a mount point with no mount, or a target that lacks the mount of a subPath.
	Unmounted Health = "unmounted"
	// Wrong is a mount of something else, such as the bare staging directory,
	// or a writable mount where a read-only one was asked for.
	Wrong Health = "wrong"
	// Dead is a mount that answers ENOTCONN, ESTALE or EIO.
	Dead Health = "dead"
	// Hung is a mount that did not answer in time. Nothing is known of it.
	Hung Health = "hung"
	// Displaced is the right mount, of data that has been removed from its place
	// in the pool. It stays mounted, since it may be the last way to that data.
	Displaced Health = "displaced"
	// TurnedReadOnly is the right mount, read-only though asked for writable.
	TurnedReadOnly Health = "read-only"
)

// Sighting is the result of looking at a mount point.
type Sighting struct {
	Health Health
	// Detail tells a user what is wrong, unless the mount is healthy.
	Detail     string
	Filesystem Filesystem
	// UUID is set for a filesystem on a block device that has one.
	UUID string
}

// Filesystem identifies what a mount shows. It holds for one boot.
type Filesystem struct {
	// Device is the filesystem's device number or, with Raw, that of the block
	// device which is the volume.
	Device uint64 `json:"device"`
	Raw    bool   `json:"raw,omitempty"`
	// DiskSeq tells apart block devices that had the same number in turn. It is
	// zero where the kernel gives none.
	DiskSeq uint64 `json:"diskSeq,omitempty"`
	// Root is the directory of the filesystem that is the volume.
	Root string `json:"root,omitempty"`
	Type string `json:"type,omitempty"`
	// Origin is a hash of the source of a tmpfs or FUSE mount. It helps to tell
	// apart those that had the same number in turn.
	Origin string `json:"origin,omitempty"`
}

// ApplyProbe returns the record after a probe of a target, which is given as it
// was when the probe began. It returns the same record if there is no news, or
// if the target has been published again or undone since.
func ApplyProbe(record *Record, probed Target, sighting Sighting, now time.Time) *Record {
	t := record.Target(probed.ID)
	if t == nil || t.Phase != Confirmed || t.confirmation != probed.confirmation {
		return record
	}
	if t.Health == sighting.Health && t.Detail == sighting.Detail {
		return record
	}
	next := record.clone()
	t = next.Target(probed.ID)
	t.sighted(sighting, now)
	switch {
	case sighting.Health == Unmounted:
		// As after a restart, publishing again is enough, and unmounts nothing.
		t.Phase, t.Health, t.Mount = Uncertain, Healthy, Bare
		if next.Stage == Confirmed {
			next.Stage = Uncertain
		}
	case sighting.Health == Wrong && t.Mount == Unverified:
		// The publish that failed may have mounted the volume anew. The next one will tell.
		t.Phase, t.Health = Uncertain, Healthy
	}
	return next
}

func (t *Target) sighted(sighting Sighting, now time.Time) {
	t.Health, t.Detail = sighting.Health, sighting.Detail
	if t.Faulty() && t.HandedOut() {
		t.NeedsRestart = now
	}
}

// stageDied notes a dead staging mount. Confirmed targets have probes of their
// own, and the others are taken to have died with it.
func (r *Record) stageDied(now time.Time) {
	r.Dead = true
	for i := range r.Targets {
		if t := &r.Targets[i]; t.Phase == Uncertain && t.HandedOut() {
			t.NeedsRestart = now
		}
	}
}
