package run

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
)

// directory is the data of a dir volume as the command was given it. The command's mount
// holds the inode, so no other directory gets its number.
type directory struct {
	claim api.Ref
	pool  pool.Pool
	path  string
	inode inode
}

// inodeAt asks the kernel and not the filesystem, as examine does.
func inodeAt(path string) (inode, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat)
	return inode{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, err
}

// noteDirectories finds the dir volumes that the command can write to. They must be mounted.
func (j *job) noteDirectories(ctx context.Context, c *client.Client, claims []api.Claim) error {
	j.directories = nil
	for _, claim := range claims {
		volumes, err := c.Volumes().List(ctx, client.Query{Name: claim.Status.Volume})
		if err != nil {
			return err
		}
		for _, volume := range volumes.Items {
			source := volume.Spec.CSI
			if volume.Name != claim.Status.Volume || source == nil || source.Driver != builtin.Dir {
				continue
			}
			d := directory{claim: claim.Ref(api.KindClaim)}
			d.pool, d.path, err = base.Locate(j.Root, builtin.Dir, source.Handle)
			if err == nil {
				d.inode, err = inodeAt(d.path)
			}
			if err != nil {
				return fmt.Errorf("%s: find its directory: %w", d.claim, err)
			}
			j.directories = append(j.directories, d)
		}
	}
	return nil
}

// findDisplaced describes each claim whose directory is no longer the one that the command
// wrote to. It comes before the release, after which the volume may rightly be destroyed.
func (j *job) findDisplaced() {
	for _, d := range j.directories {
		switch now, err := inodeAt(d.path); {
		case err == nil && now == d.inode:
		case err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
			j.lost[d.claim.Name] = fmt.Errorf("%s: cannot tell whether %s has the command's writes: %w", d.claim, d.path, err)
		case d.pool.Probe() != nil: // the data is in its place, on a disk that is not mounted just now
		default:
			j.lost[d.claim.Name] = fmt.Errorf("%s: its directory %s was removed, replaced or moved while the command ran, so the command's writes may not be in the volume\n"+
				"if it was moved, move it back; otherwise restore it, and run the command again", d.claim, d.path)
		}
	}
}
