// Package bytesize reads and writes sizes as people do.
package bytesize

import (
	"math"
	"strconv"
)

// system is one of the two families of units.
type system struct {
	base     int64
	suffixes []string
}

var (
	binary  = system{1024, []string{"B", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}}
	decimal = system{1000, []string{"B", "k", "M", "G", "T", "P", "E"}}
)

// block is what a disk's size is rounded up to.
const block = 4096

// Format writes a size as a person would type it: 300Mi, 1.5Gi, 100M. A size that
// nobody typed is rounded, as in 95.2Mi.
func Format(size int64) string {
	if text, ok := binary.exact(size); ok {
		return text
	}
	if text, ok := decimal.exact(size); ok {
		return text
	}
	// A disk of 100M has 97660Ki, since it is made of whole blocks.
	if asked := size - size%1e6; asked > 0 && size%block == 0 && size-asked < block {
		if text, ok := decimal.exact(asked); ok {
			return text
		}
	}
	return binary.rounded(size)
}

// Apart formats two sizes that a message compares. If rounding would hide their
// difference, it gives both in bytes.
func Apart(a, b int64) (string, string) {
	if a != b && Format(a) == Format(b) {
		return strconv.FormatInt(a, 10), strconv.FormatInt(b, 10)
	}
	return Format(a), Format(b)
}

// exact reports whether a size is one that takes at most four digits.
func (s system) exact(size int64) (string, bool) {
	unit := 0
	for size != 0 && size%s.base == 0 {
		size, unit = size/s.base, unit+1
	}
	switch {
	case size > -s.base && size < s.base:
		return strconv.FormatInt(size, 10) + s.suffixes[unit], true
	case unit < 2 || size < 0:
		return "", false // four digits of a small unit are not a size that anyone asked for
	case size < 100*s.base && size%(s.base/4) == 0:
		return strconv.FormatFloat(float64(size)/float64(s.base), 'f', -1, 64) + s.suffixes[unit+1], true
	default:
		return strconv.FormatInt(size, 10) + s.suffixes[unit], size < 10000
	}
}

// rounded has three digits, or four from 1000 on.
func (s system) rounded(size int64) string {
	value, unit := float64(size), 0
	for math.Abs(math.Round(value)) >= float64(s.base) {
		value, unit = value/float64(s.base), unit+1
	}
	places := 10.0
	switch {
	case math.Abs(value) < 10:
		places = 100
	case math.Abs(value) >= 100:
		places = 1
	}
	return strconv.FormatFloat(math.Round(value*places)/places, 'f', -1, 64) + s.suffixes[unit]
}
