package boltfile

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// format is the version of the layout below. A later one must keep formatKey
// where it is and sealed as it is, or it would be taken for damage.
const format = 1

// Every value in both buckets is sealed.
const (
	headerBucket  = "header"
	formatKey     = "format" // in decimal
	totalsKey     = "totals"
	recordsBucket = "records"
)

const checksumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key string, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
}

// seal puts a checksum of the key and the value before the value.
func seal(key string, value []byte) []byte {
	sealed := make([]byte, 0, checksumSize+len(value))
	return append(binary.BigEndian.AppendUint32(sealed, checksum(key, value)), value...)
}

func unseal(key string, sealed []byte) ([]byte, bool) {
	if len(sealed) < checksumSize || binary.BigEndian.Uint32(sealed) != checksum(key, sealed[checksumSize:]) {
		return nil, false
	}
	return bytes.Clone(sealed[checksumSize:]), true
}

// totals sums up the records. It shows what their own checksums cannot: one
// that is lost, or an older one in a page whose write the disk dropped.
type totals struct {
	Count, Bytes, Checksums int64
}

// add counts a record in, or with a sign of -1 out. A nil one is absent.
func (t *totals) add(sign int64, key string, sealed []byte) {
	if sealed != nil {
		t.Count += sign
		t.Bytes += sign * int64(len(key)+len(sealed))
		t.Checksums += sign * int64(binary.BigEndian.Uint32(sealed))
	}
}

func (t totals) encode() []byte {
	var value []byte
	for _, field := range []int64{t.Count, t.Bytes, t.Checksums} {
		value = binary.BigEndian.AppendUint64(value, uint64(field))
	}
	return value
}
