package node

import (
	"context"

	"github.com/belay-storage/belay/internal/core/layout"
)

// Host is the kernel and the root's directories, as the node uses them around
// drivers' calls. Every method is idempotent, may block on a volume, and
// returns when its context ends. A wait for a process or a foreign mount is a
// driver.Busy error that names it.
type Host interface {
	// Prepare makes the point's directory, a staging point's mount point, and
	// the marker. It does not touch what is mounted there.
	Prepare(ctx context.Context, point layout.Point, marker []byte) error
	// Finish checks with the kernel what a driver says it has published. If
	// that holds, it makes the mount read-only if the driver has not, applies the
	// group and label, and binds the subPaths. A mount that is not the volume is
	// an unhealthy Sighting, not an error.
	Finish(ctx context.Context, request FinishRequest) (Sighting, error)
	// Probe looks at a point. It takes a bounded time, and never has two
	// probes of one mount outstanding: a second finds the mount Hung at once.
	Probe(ctx context.Context, expect Expectation) (Sighting, error)
	// Loosen comes before a driver's teardown. It unmounts what belay has added at
	// the point, such as subPaths, and returns the filesystems that are mounted at or
	// below its mount point, without touching them. It is Busy while belay cannot
	// see who uses volumes.
	Loosen(ctx context.Context, point layout.Point) ([]Filesystem, error)
	// Unblock removes what makes a driver's teardown fail for ever: it unmounts
	// a dead mount, and quarantines the files in a target that is not mounted.
	// It returns the directory that they went to, if there were any, also
	// beside an error.
	Unblock(ctx context.Context, point layout.Point) (quarantined string, err error)
	// CheckCopies comes before a CSI driver's teardown. It fails while another
	// namespace has a copy of the point's mount that an unmount would not reach.
	CheckCopies(ctx context.Context, request CopiesRequest) error
	// StandIn mounts an empty filesystem on a mount point that is empty or missing,
	// for a driver whose teardown fails without a mount. Loosen takes it off again.
	StandIn(ctx context.Context, point layout.Point) (Vacancy, error)
	// Evict unmounts all that is at or below the point's mount point, in place
	// of a driver that is not known. It is never lazy.
	Evict(ctx context.Context, point layout.Point) error
	// Free succeeds only when nothing on the node uses the filesystems.
	Free(ctx context.Context, request FreeRequest) error
	// Clear removes a point. It fails while anything is mounted in it, in any
	// namespace. Files found there are quarantined, and the marker goes last.
	// Its first result is as Unblock's.
	Clear(ctx context.Context, point layout.Point) (quarantined string, err error)
}

// Vacancy is what StandIn found at a mount point.
type Vacancy int

// The kinds of vacancy.
const (
	// Occupied is a mount point with a mount or with files, which is left alone.
	Occupied Vacancy = iota
	// StoodIn is one that was empty or missing, and now has the stand-in.
	StoodIn
	// Cleared is one whose whole point is gone.
	Cleared
)

// Expectation is what should be mounted at a point.
type Expectation struct {
	Point    layout.Point
	Block    bool `json:",omitempty"`
	ReadOnly bool `json:",omitempty"`
	// Filesystem is what was verified there in this boot, if anything was.
	Filesystem Filesystem
	// UUID is the filesystem's, if the volume was ever seen to have one.
	UUID string `json:",omitempty"`
	// SubPaths must each be bound beside the mount.
	SubPaths []string `json:",omitempty"`
	// Driver and Handle are set for a built-in volume whose data must be at its
	// place in the pool.
	Driver, Handle string `json:",omitempty"`
}

// FinishRequest describes a target that a driver has just published.
type FinishRequest struct {
	Expectation
	// Group is given the volume's files, unless its root shows that they have
	// it and GroupAlways is not set. The root is changed last.
	Group       *int64
	GroupAlways bool
	// Neighbours keep Group from changing the files that they share with the volume.
	Neighbours []Neighbour `json:",omitempty"`
	// Label is the SELinux label that the volume must have. With Relabel it is
	// put on the files, unless the mount has it as its context or the volume's
	// root already has it.
	Label   string
	Relabel bool
}

// Neighbour is a volume that another workload has been handed.
type Neighbour struct {
	Workload   string
	Group      *int64
	Filesystem Filesystem
	// Same is set for the very volume, and Owner for one that takes an fsGroup.
	Same, Owner bool
}

// Health is what was found at a point.
type Health string

// The kinds of health.
const (
	Healthy Health = ""
	// Unmounted is a point with no mount, or one that lacks a subPath's.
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

// Sighting is the result of looking at a point.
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

// FreeRequest asks whether a volume is out of use. Mounts at the points of
// other volumes have records of their own, and never count.
type FreeRequest struct {
	Volume      string
	Filesystems []Filesystem
	// Staged is set before the unstage. The staging mount and its copies do not
	// count then, and a filesystem that is not mounted at the staging point is
	// passed over, because the driver may have its own mount of it.
	Staged bool
}

// CopiesRequest names a point, and all that its volume was seen as.
type CopiesRequest struct {
	Point       layout.Point
	Filesystems []Filesystem
}

// Found is a point that exists on disk when belay starts, as one listing of
// the root and one read of the mount table show it.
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
