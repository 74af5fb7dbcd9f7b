// Package bytesize writes sizes for people to read.
package bytesize

import (
	"math"
	"strconv"
)

var (
	binary  = []string{"", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}
	decimal = []string{"", "k", "M", "G", "T", "P", "E"}
)

// Format writes a size as a manifest would. It is exact if that takes at most four
// digits, as 300Mi and 10G do. Any other size is rounded, as in 95.4Mi.
func Format(size int64) string {
	if text, ok := exact(size, 1024, binary); ok {
		return text
	}
	if text, ok := exact(size, 1000, decimal); ok {
		return text
	}
	value, unit := float64(size), 0
	for math.Abs(value) >= 1024 {
		value, unit = value/1024, unit+1
	}
	places := 10.0
	switch {
	case math.Abs(value) < 10:
		places = 100
	case math.Abs(value) >= 100:
		places = 1
	}
	return strconv.FormatFloat(math.Round(value*places)/places, 'f', -1, 64) + binary[unit]
}

func exact(size, base int64, suffixes []string) (string, bool) {
	unit := 0
	for size != 0 && size%base == 0 {
		size, unit = size/base, unit+1
	}
	// Four digits of a small unit are not a size that anyone asked for.
	limit := int64(10000)
	if unit < 2 {
		limit = base
	}
	return strconv.FormatInt(size, 10) + suffixes[unit], -limit < size && size < limit
}
