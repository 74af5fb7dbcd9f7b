package trash

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/treeuse"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/mounts"
	"github.com/belay-storage/belay/rmtree"
)

// checkUnused is Busy for data that a deletion would keep, wholly or in part. A rename
// would take the mounts along, and their users would go on writing to the trash.
func checkUnused(ctx context.Context, path string) error {
	kept, err := findMount(ctx, path)
	if kept == nil && err != nil {
		kept = &rmtree.KeptError{Path: path, Reason: rmtree.Unchecked, Err: err}
	}
	if kept != nil {
		return &driver.Error{Code: driver.Busy, Message: kept.Error(), Kept: true}
	}
	return checkDetached(path)
}

func findMount(ctx context.Context, path string) (*rmtree.KeptError, error) {
	at, err := treewalk.OpenBase(filepath.Dir(path) + "/")
	if err != nil {
		return nil, err
	}
	defer unix.Close(at)
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := treeuse.Locate(scan, at, filepath.Base(path))
	if err != nil {
		return nil, err
	}
	uses := tree.Uses()
	if len(uses) == 0 {
		return nil, scan.Incomplete
	}
	reasons := map[treeuse.Kind]rmtree.Reason{treeuse.Mounted: rmtree.Mounted, treeuse.Source: rmtree.MountSource, treeuse.MountedElsewhere: rmtree.MountedElsewhere}
	use := uses[0]
	holder := &rmtree.Holder{MountPoint: use.Mount.Path, PID: use.Process().PID, Command: use.Process().Command}
	return &rmtree.KeptError{Path: path + use.Within, Reason: reasons[use.Kind], Holder: holder}, nil
}

func checkDetached(path string) error {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	image, err := os.Open(path)
	if err != nil {
		return err
	}
	defer image.Close()
	device, err := loop.Find(image)
	if device == nil {
		return err
	}
	defer device.Close()
	return &driver.Error{Code: driver.Busy, Message: fmt.Sprintf("%s is attached to %s: once it is free, run losetup -d %[2]s", path, device.Name())}
}
