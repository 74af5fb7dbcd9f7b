package treewalk

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// batchBytes is how much of a directory is read before its files are visited.
const batchBytes = 4 << 20

// The layout of struct linux_dirent64, which is the same on every architecture.
const (
	direntLength = 16
	direntType   = 18
	direntName   = 19
)

type entry struct {
	inode uint64
	name  string
}

func byInode(a, b entry) int { return cmp.Compare(a.inode, b.inode) }

// listing reads a directory in batches.
type listing struct {
	fd int
	// files is the current batch, in the order of the inodes on disk. In the
	// directory's own order, that of a hash, each would touch another block.
	files []entry
	// subdirs gathers the directories of all batches, and the entries of
	// unknown type.
	subdirs []entry
	buffer  [32 << 10]byte
}

var listings = sync.Pool{New: func() any { return new(listing) }}

func newListing(fd int) *listing {
	l := listings.Get().(*listing)
	l.fd = fd
	return l
}

func (l *listing) release() {
	l.subdirs = nil
	listings.Put(l)
}

// next reads a batch, and reports whether another may follow.
func (l *listing) next() (more bool, err error) {
	l.files = l.files[:0]
	for total, n := 0, 0; total < batchBytes; total += n {
		err = Retry(func() (err error) {
			n, err = unix.Getdents(l.fd, l.buffer[:])
			return err
		})
		more = err == nil && n > 0
		if !more {
			break
		}
		l.parse(l.buffer[:n])
	}
	slices.SortFunc(l.files, byInode)
	return more, err
}

func (l *listing) parse(records []byte) {
	for len(records) > 0 {
		record := records[:binary.NativeEndian.Uint16(records[direntLength:])]
		records = records[len(record):]
		name, _, _ := bytes.Cut(record[direntName:], []byte{0})
		inode := binary.NativeEndian.Uint64(record)
		switch kind := record[direntType]; {
		case string(name) == "." || string(name) == "..":
		case kind == unix.DT_DIR || kind == unix.DT_UNKNOWN:
			l.subdirs = append(l.subdirs, entry{inode, string(name)})
		default:
			l.files = append(l.files, entry{inode, string(name)})
		}
	}
}
