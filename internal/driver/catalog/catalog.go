// Package catalog lists the drivers that are part of belay.
package catalog

import (
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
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
		{Info: model.DriverInfo{Name: builtin.Dir, Provisions: true, Expands: true}, Driver: dir.Driver{Root: root}},
		{Info: model.DriverInfo{Name: builtin.Disk, Provisions: true, Stages: true, Expands: true, ExpandsOnNode: true}, Driver: disk.Driver{Root: root}},
		{Info: model.DriverInfo{Name: builtin.EmptyDir}, Driver: emptydir.Driver{Root: root}},
		{Info: model.DriverInfo{Name: builtin.Secret, MountGroup: true}, Driver: files.Driver{}},
		{Info: model.DriverInfo{Name: builtin.ConfigMap, MountGroup: true}, Driver: files.Driver{}},
		{Info: model.DriverInfo{Name: builtin.HostPath}, Driver: hostpath.New(root)},
		{Info: model.DriverInfo{Name: builtin.Local}, Driver: hostpath.NewLocal(root)},
		{Info: model.DriverInfo{Name: builtin.NFS}, Driver: nfs.Driver{}},
	}
}
