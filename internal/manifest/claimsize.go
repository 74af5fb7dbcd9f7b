package manifest

import (
	"fmt"

	"github.com/belay-storage/belay/internal/core/bytesize"
)

// ParseClaimSize reads the size that a flag or an option gives a new claim. A
// claim's size cannot be corrected, so it refuses one that can only be a slip:
// "10" is ten bytes.
func ParseClaimSize(s string) (int64, error) {
	size, err := bytesize.Parse(s)
	if err == nil && size < 1e6 {
		return 0, fmt.Errorf("%.64q is under a megabyte; give a size above zero with its unit, such as 512Mi or 10Gi", s)
	}
	return size, err
}
