package treewalk

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// lanes is the allocation groups of XFS, and empty on other filesystems. Each
// unlink there locks its inode's group, as does the freeing that follows in the
// background, and two walkers in one group are far slower than one. A
// directory's files are in its group, so walkers take directories of different groups.
type lanes struct {
	all []lane
	// shift turns an inode number into that of its group.
	shift int
}

type lane struct {
	// files is held while the files of a directory are visited.
	files sync.Mutex
	// walkers counts those whose latest directory is here.
	walkers atomic.Int32
}

// maxLanes is enough for the walkers to spread out. Further groups share lanes.
const maxLanes = 64

// xfsGeometry is struct xfs_fsop_geom_v4.
type xfsGeometry struct {
	blockSize, _, groupBlocks, groups, _, _, inodeSize uint32
	_                                                  [84]byte
}

// xfsGetGeometry is XFS_IOC_FSGEOMETRY_V4. The bits that mean "read" differ by
// architecture, so they come from another request.
const xfsGetGeometry = unix.FS_IOC_GETFLAGS&0xe0000000 | unsafe.Sizeof(xfsGeometry{})<<16 | 'X'<<8 | 124

func findLanes(dir int) lanes {
	var fs unix.Statfs_t
	if unix.Fstatfs(dir, &fs) != nil || fs.Type != unix.XFS_SUPER_MAGIC {
		return lanes{}
	}
	var g xfsGeometry
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(dir), xfsGetGeometry, uintptr(unsafe.Pointer(&g))); errno != 0 || g.inodeSize == 0 {
		return lanes{}
	}
	return lanes{
		all:   make([]lane, min(g.groups, maxLanes)),
		shift: bits.Len32(g.groupBlocks-1) + bits.Len32(g.blockSize/g.inodeSize-1),
	}
}

func (l lanes) of(inode uint64) *lane {
	if len(l.all) == 0 {
		return nil
	}
	return &l.all[(inode>>l.shift)%uint64(len(l.all))]
}

// queue is the subdirectories that are yet to be visited, by lane.
type queue struct {
	mu      sync.Mutex
	entries map[*lane][]entry
}

func (l lanes) queue(entries []entry) *queue {
	q := &queue{entries: map[*lane][]entry{}}
	for _, e := range entries {
		lane := l.of(e.inode)
		q.entries[lane] = append(q.entries[lane], e)
	}
	return q
}

// take returns an entry from the lane with the fewest other walkers, and from
// the walker's own if that is as good.
func (q *queue) take(own *lane) (next entry, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var best *lane
	var least int32
	for lane := range q.entries {
		var crowd int32
		if lane != nil {
			crowd = 2 * lane.walkers.Load()
		}
		if lane == own {
			crowd -= 3
		}
		if !ok || crowd < least {
			best, least, ok = lane, crowd, true
		}
	}
	if !ok {
		return entry{}, false
	}
	entries := q.entries[best]
	q.entries[best] = entries[1:]
	if len(entries) == 1 {
		delete(q.entries, best)
	}
	return entries[0], true
}

func (q *queue) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries) == 0
}
