package base

import (
	"slices"

	"github.com/belay-storage/belay/internal/core/driver"
)

// Hardened returns the request with nosuid and nodev before its own mount
// options, which can thus take them back.
func Hardened(request driver.MountRequest) driver.MountRequest {
	request.Volume.MountOptions = slices.Concat([]string{"nosuid", "nodev"}, request.Volume.MountOptions)
	return request
}
