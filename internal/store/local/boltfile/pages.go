package boltfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
)

// bbolt trusts its pages: a bad one makes it fault, loop for ever or allocate
// without bound, at times on a goroutine where nothing can recover. So it is
// given only files that this bounds-checked reader of its format has passed.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	// pageSize is fixed, so that either meta page can be found without the other.
	pageSize = 4096

	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = 64

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10

	// longFreelist as a page's count says that its first element holds the count.
	longFreelist = 0xFFFF
)

var native = binary.NativeEndian

type meta struct {
	root, freelist, pages, txid uint64
}

// pages reads the tree of one commit, and notes the first thing wrong with it.
type pages struct {
	file   io.ReaderAt
	seen   []bool
	damage string
}

func (p *pages) damaged(format string, args ...any) {
	if p.damage == "" {
		p.damage = fmt.Sprintf(format, args...)
	}
}

// newestMeta counts one bad meta page as damage, where bbolt would silently go
// back a commit. A crash cannot tear one, since it lies within a sector.
func (p *pages) newestMeta() (newest meta, found bool) {
	for id := range int64(2) {
		page := make([]byte, pageHeaderSize+metaSize)
		_, err := p.file.ReadAt(page, id*pageSize)
		if native.Uint64(page) != uint64(id) || native.Uint16(page[8:]) != metaPage {
			p.damaged("meta page %d is not valid", id)
		}
		raw := page[pageHeaderSize:]
		sum := fnv.New64a()
		sum.Write(raw[:56])
		if err != nil || native.Uint64(raw[56:]) != sum.Sum64() ||
			native.Uint32(raw) != boltMagic || native.Uint32(raw[4:]) != boltVersion || native.Uint32(raw[8:]) != pageSize {
			p.damaged("meta page %d is not valid", id)
			continue
		}
		m := meta{native.Uint64(raw[16:]), native.Uint64(raw[32:]), native.Uint64(raw[40:]), native.Uint64(raw[48:])}
		// The pages take turns. They are three commits apart if the older one missed
		// its turn in a sync that failed, which leaves the newer one whole.
		if apart := max(m.txid, newest.txid) - min(m.txid, newest.txid); found && apart != 1 && apart != 3 {
			p.damaged("the meta pages are of commits %d and %d", newest.txid, m.txid)
		}
		if !found || m.txid > newest.txid {
			newest, found = m, true
		}
	}
	return newest, found
}

// claim lets each page be used once, which also ends any cycle.
func (p *pages) claim(id uint64) bool {
	if id < 2 || id >= uint64(len(p.seen)) || p.seen[id] {
		p.damaged("page %d is out of range or used twice", id)
		return false
	}
	p.seen[id] = true
	return true
}

// read returns a page with its overflow, or nil.
func (p *pages) read(id uint64) []byte {
	if !p.claim(id) {
		return nil
	}
	page := make([]byte, pageSize)
	_, err := p.file.ReadAt(page, int64(id)*pageSize)
	overflow := uint64(native.Uint32(page[12:]))
	if err == nil && (native.Uint64(page) != id || id+overflow >= uint64(len(p.seen))) {
		p.damaged("page %d has a bad header", id)
		return nil
	}
	if err == nil && overflow > 0 {
		for i := range overflow {
			p.claim(id + 1 + i)
		}
		page = append(page, make([]byte, overflow*pageSize)...)
		_, err = p.file.ReadAt(page[pageSize:], int64(id+1)*pageSize)
	}
	if err != nil {
		p.damaged("page %d cannot be read: %v", id, err)
		return nil
	}
	return page
}

// walk visits the values beneath a page, passing over those that it cannot
// reach, and returns the first key there.
func (p *pages) walk(page []byte, visit func(key string, value []byte, isBucket bool)) (first []byte) {
	if page == nil {
		return nil
	}
	id, kind, count := native.Uint64(page), native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if (kind != leafPage && kind != branchPage) || pageHeaderSize+count*elementSize > len(page) {
		p.damaged("page %d has a bad header", id)
		return nil
	}
	for i := range count {
		element := page[pageHeaderSize+i*elementSize:]
		field := func(n int) uint64 { return uint64(native.Uint32(element[4*n:])) }
		at, keySize, valueSize := field(1), field(2), field(3)
		if kind == branchPage {
			at, keySize, valueSize = field(0), field(1), 0
		}
		if at+keySize+valueSize > uint64(len(element)) {
			p.damaged("page %d has a bad element", id)
			continue
		}
		key := element[at : at+keySize]
		if i == 0 {
			first = key
		}
		if kind == leafPage {
			visit(string(key), element[at+keySize:][:valueSize], field(0) != 0)
		} else if !bytes.Equal(key, p.walk(p.read(native.Uint64(element[8:])), visit)) {
			p.damaged("page %d has a bad key", id)
		}
	}
	return first
}

// bucketRoot returns the top page of a bucket, which a small one has inline.
func (p *pages) bucketRoot(bucket []byte) []byte {
	switch {
	case len(bucket) >= bucketHeaderSize && native.Uint64(bucket) != 0:
		return p.read(native.Uint64(bucket))
	case len(bucket) >= bucketHeaderSize+pageHeaderSize && native.Uint64(bucket[bucketHeaderSize:]) == 0:
		return bucket[bucketHeaderSize:]
	default:
		p.damaged("a bucket is missing")
		return nil
	}
}

// checkFreelist follows the walks: each page must be either in use or free.
func (p *pages) checkFreelist(id uint64) {
	page := p.read(id)
	if page == nil {
		return
	}
	count, ids := uint64(native.Uint16(page[10:])), page[pageHeaderSize:]
	if count == longFreelist {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		p.damaged("the list of free pages has a bad header")
		return
	}
	for i := range count {
		p.claim(native.Uint64(ids[8*i:]))
	}
	for id := 2; id < len(p.seen); id++ {
		if !p.seen[id] {
			p.damaged("page %d is neither in use nor free", id)
		}
	}
}
