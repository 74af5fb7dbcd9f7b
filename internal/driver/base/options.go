package base

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// MountOptions returns the options of a request. None of them overrides a
// request to be read-only.
func MountOptions(request driver.MountRequest) (mount.Options, error) {
	options, err := mount.ParseOptions(request.Volume.MountOptions)
	if request.ReadOnly || request.Volume.ReadOnly {
		options.Set |= unix.MOUNT_ATTR_RDONLY
	}
	return options, err
}

// BindOptions is MountOptions for a volume that has no filesystem of its own.
// It ignores an SELinux context, and refuses other options of a filesystem.
func BindOptions(request driver.MountRequest) (mount.Options, error) {
	options, err := MountOptions(request)
	for _, option := range options.Filesystem {
		if !strings.HasPrefix(option, "context=") {
			return mount.Options{}, Errorf(driver.Rejected,
				"mount option %s does not apply to a %s volume, which is a bind mount: remove it", option, request.Volume.Driver)
		}
	}
	return options, err
}

// Hardened returns the request with nosuid and nodev before its own mount
// options, which can thus take them back.
func Hardened(request driver.MountRequest) driver.MountRequest {
	request.Volume.MountOptions = slices.Concat([]string{"nosuid", "nodev"}, request.Volume.MountOptions)
	return request
}

// Propagation translates a manifest's mountPropagation into the kernel's terms.
func Propagation(wanted api.Propagation) mount.Propagation {
	switch wanted {
	case api.HostToContainer:
		return mount.Slave
	case api.Bidirectional:
		return mount.Peer
	default:
		return mount.Private
	}
}
