package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// contents is what could be read of a file.
type contents struct {
	records map[string][]byte
	totals  totals
	damage  string
}

// Count returns how many records the file at path holds, and zero if there is
// no file. It takes no lock, and reads only the header.
func Count(path string) (int, error) {
	file, err := openRegular(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	found, err := readUnlocked(file, true)
	if err == nil && found.damage != "" {
		err = fmt.Errorf("%s is damaged: %s", path, found.damage)
	}
	return int(found.totals.Count), err
}

func openRegular(path string, flag int) (*os.File, error) {
	// Opening a FIFO would block.
	file, err := os.OpenFile(path, flag|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file; move it away", path), err, file.Close())
	}
	return file, nil
}

// readUnlocked reads a file that another process may be writing. Pages that the writer
// reuses meanwhile look like damage, so damage is believed only if no commit came during
// the read.
func readUnlocked(file *os.File, headerOnly bool) (contents, error) {
	const attempts = 200
	for range attempts {
		before, _ := (&pages{file: file}).newestMeta()
		found, err := read(file, headerOnly)
		after, _ := (&pages{file: file}).newestMeta()
		if err != nil || found.damage == "" || before == after {
			return found, err
		}
	}
	return contents{}, fmt.Errorf("%s changes faster than it can be read; ask the belay that writes it", file.Name())
}

func read(file *os.File, headerOnly bool) (contents, error) {
	p := &pages{file: file}
	m, ok := p.newestMeta()
	info, err := file.Stat()
	if err != nil {
		return contents{}, err
	}
	present := uint64(info.Size() / pageSize)
	if present < max(2, m.pages) {
		p.damage = fmt.Sprintf("it is cut short, at %d bytes", info.Size())
	}
	found := contents{records: map[string][]byte{}}
	if ok {
		p.seen = make([]bool, min(m.pages, present))
		err = found.readCommit(p, m, headerOnly)
	}
	if err != nil {
		return contents{}, fmt.Errorf("%s %w", file.Name(), err)
	}
	found.damage = p.damage
	return found, nil
}

func (c *contents) readCommit(p *pages, m meta, headerOnly bool) error {
	buckets := map[string][]byte{}
	p.walk(p.read(m.root), func(name string, bucket []byte, isBucket bool) {
		if isBucket {
			buckets[name] = bucket
		}
	})
	header, _ := readBucket(p, buckets[headerBucket])
	switch version, _ := strconv.Atoi(string(header[formatKey])); {
	case version > format:
		return fmt.Errorf("has format %d, and this belay reads only up to %d: %w", version, format, errNewer)
	case version < 1:
		p.damaged("it has no format version")
	}
	if _, err := binary.Decode(header[totalsKey], binary.BigEndian, &c.totals); err != nil {
		p.damaged("it has no totals")
	}
	if headerOnly {
		return nil
	}
	var sum totals
	c.records, sum = readBucket(p, buckets[recordsBucket])
	if sum != c.totals {
		p.damaged("its records are not those of its last commit")
	}
	p.checkFreelist(m.freelist)
	return nil
}

func readBucket(p *pages, bucket []byte) (records map[string][]byte, sum totals) {
	records = map[string][]byte{}
	previous := ""
	p.walk(p.bucketRoot(bucket), func(key string, sealed []byte, isBucket bool) {
		value, ok := unseal(key, sealed)
		if !ok || isBucket {
			// The key is not shown: with a bad length it runs on into a value.
			p.damaged("a record fails its checksum")
			return
		}
		if key <= previous {
			p.damaged("its records are out of order")
		}
		records[key], previous = value, key
		sum.add(1, key, sealed)
	})
	return records, sum
}
