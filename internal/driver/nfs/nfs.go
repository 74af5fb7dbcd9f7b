// Package nfs provides volumes that are exports of an NFS server.
package nfs

import (
	"context"
	"net/netip"
	"path"
	"regexp"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

// The system call alone resolves no name, negotiates no version, and starts no statd.
var mountNFS = base.Program{Name: "mount.nfs", Package: "nfs-common (Debian, Ubuntu) or nfs-utils"}

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

// Driver mounts an export at each target.
type Driver struct{ base.Unimplemented }

// Publish implements driver.Driver.
func (Driver) Publish(ctx context.Context, request driver.MountRequest) error {
	// An export that is written inside a Pod has no options that could take these back.
	if !request.Inline {
		request = base.Hardened(request)
	}
	options, err := base.MountOptions(request)
	if err != nil {
		return err
	}
	args, err := arguments(request, options.ReadOnly())
	if err != nil {
		return err
	}
	switch m, err := mount.Published(request.TargetPath, options); {
	case m != nil && m.Type != "nfs" && m.Type != "nfs4":
		return mount.Foreign(m)
	case m != nil || err != nil:
		return err
	}
	if err := mount.MakePoint(request.TargetPath, true); err != nil {
		return err
	}
	return mountNFS.Run(ctx, args)
}

// Unpublish implements driver.Driver.
func (Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	return mount.Unmount(ctx, request.Path)
}

func arguments(request driver.MountRequest, readOnly bool) ([]string, error) {
	server, export := request.Volume.Attributes[builtin.AttrServer], request.Volume.Attributes[builtin.AttrPath]
	address, err := netip.ParseAddr(strings.Trim(server, "[]"))
	switch {
	case request.Volume.Block:
		return nil, base.Errorf(driver.Rejected, "an NFS volume cannot be raw block: use volumeMode Filesystem")
	case err == nil && address.Is6():
		server = "[" + address.String() + "]"
	case !hostName.MatchString(server):
		return nil, base.Errorf(driver.Rejected, "the NFS server %q is neither a host name nor an address", server)
	}
	if !path.IsAbs(export) || strings.Contains(export, "\x00") {
		return nil, base.Errorf(driver.Rejected, "the NFS path %q is not absolute", export)
	}
	given, err := mount.Split(request.Volume.MountOptions)
	if err != nil {
		return nil, err
	}
	// belay does the retrying, and shows each failure. Later options win.
	options := append([]string{"retry=0"}, given...)
	for _, option := range given {
		if option == "bg" {
			return nil, base.Errorf(driver.Rejected, "mount option bg could mount the volume after its release: remove it")
		}
	}
	if readOnly {
		options = append(options, "ro")
	}
	return []string{server + ":" + export, request.TargetPath, "-n", "-o", strings.Join(options, ",")}, nil
}
