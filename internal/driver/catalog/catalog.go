// Package catalog lists the drivers that are part of belay.
package catalog

import (
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/dir"
	"github.com/belay-storage/belay/internal/driver/disk"
	"github.com/belay-storage/belay/internal/driver/emptydir"
	"github.com/belay-storage/belay/internal/driver/files"
	"github.com/belay-storage/belay/internal/driver/hostpath"
	"github.com/belay-storage/belay/internal/driver/nfs"
)

// Drivers returns the built-in drivers of a root, without their NodeID. It does
// no I/O, but their calls can block on a volume for ever: see package helper.
func Drivers(root string) []driver.Connected {
	return []driver.Connected{
		{Info: driver.Info{Name: driver.Dir, Provisions: true}, Driver: dir.Driver{Root: root}},
		{Info: driver.Info{Name: driver.Disk, Provisions: true, Stages: true}, Driver: disk.Driver{Root: root}},
		{Info: driver.Info{Name: driver.EmptyDir}, Driver: emptydir.Driver{Root: root}},
		{Info: driver.Info{Name: driver.Secret, MountGroup: true}, Driver: files.Driver{}},
		{Info: driver.Info{Name: driver.ConfigMap, MountGroup: true}, Driver: files.Driver{}},
		{Info: driver.Info{Name: driver.HostPath}, Driver: hostpath.New(root)},
		{Info: driver.Info{Name: driver.Local}, Driver: hostpath.NewLocal(root)},
		{Info: driver.Info{Name: driver.NFS}, Driver: nfs.Driver{}},
	}
}
