package pool

import (
	"errors"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/driver/trash"
)

// Trash returns the pool's trash. It lies beside the volumes, since a rename cannot
// leave their disk.
func (p Pool) Trash() trash.Trash {
	return trash.Trash{Dirs: []string{p.Dir(builtin.Dir), p.Dir(builtin.Disk)}}
}

// Reachable returns a root's pools. The error names those that are left out, because
// they are missing or hung.
func Reachable(root string) ([]Pool, error) {
	pools, err := All(root)
	failures := ProbeAll(pools)
	var reachable []Pool
	for i, p := range pools {
		if failures[i] == nil {
			reachable = append(reachable, p)
		}
	}
	return reachable, errors.Join(append(failures, err)...)
}

// AllTrash returns the trash of the Reachable pools as one, since some may share a disk.
func AllTrash(root string) (trash.Trash, error) {
	pools, err := Reachable(root)
	var all trash.Trash
	for _, p := range pools {
		all.Dirs = append(all.Dirs, p.Trash().Dirs...)
	}
	return all, err
}
