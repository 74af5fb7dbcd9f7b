package node

import (
	"context"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/node/plan"
)

// Host is the kernel and the root's directories, as the node uses them around
// drivers' calls. Every method is idempotent, may block on a volume, and
// returns when its context ends. A wait for a process or a foreign mount is a
// driver.Busy error that names it. A [layout.Point] names one staging or target
// directory, which holds a mount point and its marker.
type Host interface {
	// Prepare makes the directory and its marker, and the mount point too if it
	// is for staging. It does not touch what is mounted there.
	Prepare(ctx context.Context, point layout.Point, marker []byte) error
	// Finish checks with the kernel what a driver says it has published. If
	// that holds, it makes the mount read-only if the driver has not, applies the
	// group and label, and binds the subPaths. A mount that is not the volume is
	// an unhealthy Sighting, not an error.
	Finish(ctx context.Context, request FinishRequest) (Sighting, error)
	// Probe looks at a mount point. It takes a bounded time, and never has two
	// probes of one mount outstanding: a second finds the mount Hung at once.
	Probe(ctx context.Context, expect Expectation) (Sighting, error)
	// UnmountExtras comes before a driver's teardown. It unmounts what belay has added in
	// the directory, such as subPaths, and returns the filesystems that are mounted at or
	// below its mount point, without touching them. It is Busy while belay cannot
	// see who uses volumes.
	UnmountExtras(ctx context.Context, point layout.Point) ([]Filesystem, error)
	// ClearObstacles removes what makes a driver's teardown fail for ever: it unmounts
	// a dead mount, and quarantines the files in a target that is not mounted.
	// It returns the directory that they went to, if there were any, also
	// beside an error.
	ClearObstacles(ctx context.Context, point layout.Point) (quarantined string, err error)
	// CheckCopies comes before a CSI driver's teardown. It fails while another
	// namespace has a copy of the mount that an unmount would not reach.
	CheckCopies(ctx context.Context, request CopiesRequest) error
	// CheckDetached comes before a target's last teardown. If one of its mounts has
	// vanished, it fails while a process uses the volume through a detached mount.
	CheckDetached(ctx context.Context, request DetachedRequest) error
	// StandIn mounts an empty filesystem on a mount point that is empty or missing,
	// for a driver whose teardown fails without a mount. UnmountExtras takes it off again.
	StandIn(ctx context.Context, point layout.Point) (Vacancy, error)
	// UnmountAll unmounts all that is at or below the mount point, in place
	// of a driver that is not known. It is never lazy.
	UnmountAll(ctx context.Context, point layout.Point) error
	// CheckUnused succeeds only when nothing on the node uses the filesystems.
	CheckUnused(ctx context.Context, request UnusedRequest) error
	// Clear removes the directory. It fails while anything is mounted in it, in any
	// namespace. Files found there are quarantined, and the marker goes last.
	// Its first result is as in ClearObstacles.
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
	// Cleared is one whose staging or target directory is gone.
	Cleared
)

// Expectation is what should be mounted in a staging or target directory.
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
	// Owner is given the top directory, before Group, if the volume has no files.
	Owner string `json:",omitempty"`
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

// UnusedRequest asks whether a volume is out of use. Mounts in the directories of
// other volumes have records of their own, and never count.
type UnusedRequest struct {
	Volume      string
	Filesystems []Filesystem
	// Staged is set before the unstage. The staging mount and its copies do not
	// count then, and a filesystem that is not mounted in the staging directory is
	// passed over, because the driver may have its own mount of it.
	Staged bool
	// Borrowed is set if the volume is a view of a filesystem that stays. The host's
	// own mounts of that, and their copies in other namespaces, do not count then.
	Borrowed bool `json:",omitempty"`
	// DirName is set for a borrowed volume whose directory belay made. Only a mount
	// on a directory of that name, which puts the data in its pool, is the host's own.
	DirName string `json:",omitempty"`
}

// DetachedRequest names a target, and every filesystem that its volume was seen as.
type DetachedRequest struct {
	Point       layout.Point
	SubPaths    []string `json:",omitempty"`
	Filesystems []Filesystem
	// Replaced is set if the target has had an earlier mount, which was lost.
	Replaced bool `json:",omitempty"`
}

// CopiesRequest names a directory, and every filesystem that its volume was seen as.
type CopiesRequest struct {
	Point       layout.Point
	Filesystems []Filesystem
}

// The planner defines what a Host reports.
type (
	// Filesystem identifies what a mount shows.
	Filesystem = plan.Filesystem
	// Found is a staging or target directory that exists when belay starts.
	Found = plan.Found
	// Sighting is the result of looking at a mount point.
	Sighting = plan.Sighting
	// Health is what was found there.
	Health = plan.Health
)

// The kinds of [Health].
const (
	Healthy        = plan.Healthy
	Unmounted      = plan.Unmounted
	Wrong          = plan.Wrong
	Dead           = plan.Dead
	Hung           = plan.Hung
	Displaced      = plan.Displaced
	TurnedReadOnly = plan.TurnedReadOnly
)
