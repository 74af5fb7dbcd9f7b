package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/mount"
)

func (v Volume) repairCommand() string {
	return "`belay volume check " + hostconf.Quote(v.Name) + " --repair`"
}

func (v Volume) errDamaged() error {
	return fmt.Errorf("the filesystem in %s has errors that are not safe to repair unasked: run %s", v.Path, v.repairCommand())
}

// checkMountable refuses a mount that is known to fail, or that could do harm.
func (v Volume) checkMountable(i image, kind string, reserved bool) error {
	n, err := v.readNote()
	found := marksOf(kind, i)
	switch {
	case err != nil:
		return err
	case n.Damaged && found.errors:
		return v.errDamaged()
	case !reserved && (n.Unchecked || found.errors || found.unclean) && full(v.pool()):
		return v.errFull()
	default:
		return nil
	}
}

// preen checks a filesystem before it is mounted, as a boot does, if it was not
// unmounted, is marked as having errors, or has lost writes.
func (v Volume) preen(ctx context.Context, f filesystem) error {
	n, err := v.readNote()
	if err != nil {
		return err
	}
	found := marksOf(f.kind, f.device)
	if f.kind == mount.Ext4 && (found.errors || found.unclean || n.Unchecked) {
		switch mounted, err := f.device.Mounted(); {
		case err != nil:
			return err
		case mounted && found.errors:
			return base.Errorf(driver.Busy, "the volume's filesystem has errors, and cannot be checked while it is in use by %s",
				mount.UsersOfDevice(ctx, f.device.Number))
		case mounted:
			return nil
		}
		// The check ignores the call's deadline. Otherwise a long one would be cut off each time,
		// and never finish.
		left, err := f.preen(context.WithoutCancel(ctx), n.Unchecked)
		switch {
		case err != nil:
			return err
		case !left.sound && v.thin() && full(v.pool()):
			return v.errFull()
		case !left.sound:
			v.amendNote(func(n *note) { n.Damaged = true })
			return v.errDamaged()
		}
	}
	v.amendNote(func(n *note) { n.Unchecked, n.Damaged = false, false })
	return nil
}

// CheckRequest asks for the check of a volume that is not in use.
type CheckRequest struct {
	Handle string
	// FSType is believed only if the image does not show its filesystem.
	FSType string
	Repair bool
}

// Check examines a volume's filesystem and, if asked, repairs it and ends the
// report of its lost writes. It must not overlap the volume's other calls.
func (d Driver) Check(ctx context.Context, request CheckRequest) (api.Check, error) {
	v, err := d.volume(request.Handle)
	if err != nil {
		return api.Check{}, err
	}
	device, err := v.findDevice()
	if err != nil {
		return api.Check{}, err
	}
	if device != nil {
		_ = device.Close()
		return api.Check{}, base.Errorf(driver.Busy, "it is in use, as %s: stop or delete the workloads that use it, and check it then", device.Name())
	}
	n, err := v.readNote()
	if err != nil {
		return api.Check{}, err
	}
	result, err := v.check(ctx, request)
	if err != nil {
		return result, err
	}
	if !n.Lost.IsZero() {
		result.LostWrites = v.loss(n)
	}
	if request.Repair && result.State != api.CheckDamaged {
		v.amendNote(func(n *note) { *n = note{Format: n.Format, Thin: n.Thin} })
	}
	return result, nil
}

func (v Volume) check(ctx context.Context, request CheckRequest) (api.Check, error) {
	result := api.Check{State: api.CheckDamaged}
	image, err := v.openImage(os.O_RDWR)
	if err != nil {
		return result, err
	}
	defer image.Close()
	if raw, err := isRaw(v.Path); raw || err != nil {
		return api.Check{State: api.CheckRaw}, err
	}
	kind, err := mount.FilesystemIn(image.File)
	if err != nil {
		return result, err
	}
	if v.thin() && full(v.pool()) {
		return result, base.Errorf(driver.Busy, "the pool %s is full, and the check of a thin volume needs room there: free some", v.pool())
	}
	device, err := v.openDevice(image, false)
	if err != nil {
		return result, err
	}
	defer closeDevice(device)
	f := filesystem{cmp.Or(kind, request.FSType, mount.Ext4), device}
	if err := v.settleGrowth(ctx, f); err != nil {
		return result, err
	}
	replayErr := f.replay()
	found, err := f.examine(ctx)
	result.Report = found.report
	if found.sound && kind != "" && replayErr == nil {
		result.State = api.CheckSound
	}
	if replayErr != nil {
		result.Report += replayErr.Error() + "\n"
	}
	if err != nil || result.State == api.CheckSound || !request.Repair {
		return result, err
	}

	result.Copy, err = v.keepCopy(ctx, image)
	if err != nil {
		return result, fmt.Errorf("copy %s, which is not repaired: %w", v.Path, err)
	}
	left, err := f.repair(ctx, replayErr != nil && result.Copy != "")
	result.Report = left.report
	if left.sound {
		result.State = api.CheckRepaired
	}
	return result, errors.Join(err, device.Sync())
}

// keepCopy returns the path of a copy of the image, or nothing if there is no
// room for one. The copy shares no block with the image, whose reserve would
// otherwise no longer cover a rewrite.
func (v Volume) keepCopy(ctx context.Context, from image) (string, error) {
	size, _, err := from.space()
	if err != nil {
		return "", err
	}
	free, err := pool.Free(v.pool()) // a spare copy is no reservation, so nothing gives way to it
	if err != nil {
		return "", err
	}
	temp, err := newTemp(v.pool())
	if outOfRoom(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer temp.Close()
	defer os.Remove(temp.Name()) // gone already, if all went well
	err = from.eachRun(func(data []byte, offset int64) error {
		free -= int64(len(data))
		if free < 0 {
			return unix.ENOSPC
		}
		_, err := temp.WriteAt(data, offset)
		return cmp.Or(err, ctx.Err())
	})
	if err == nil {
		err = errors.Join(temp.Truncate(size), temp.Sync())
	}
	if outOfRoom(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	path := v.Path + copyInfix + time.Now().UTC().Format(copyStamp)
	return path, errors.Join(renameWithoutReplacing(temp.Name(), path), base.SyncDir(v.pool()))
}

// A copy is named for its image and the time.
const (
	copyInfix = ".before-repair-"
	copyStamp = "20060102T150405.000Z"
)

func (v Volume) copies() []string {
	var paths []string
	entries, _ := os.ReadDir(v.pool())
	for _, entry := range entries {
		path := filepath.Join(v.pool(), entry.Name())
		stamp, ok := strings.CutPrefix(path, v.Path+copyInfix)
		if _, err := time.Parse(copyStamp, stamp); ok && err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}
