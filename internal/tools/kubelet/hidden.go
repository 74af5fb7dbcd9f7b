package kubelet

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// checkNothingHidden fails if there are files beneath a mount that a driver is to
// take off. The driver may delete them in the same call, before belay can save them.
func checkNothingHidden(root string, s *site) error {
	if !slices.ContainsFunc(s.mounts, s.isDrivers) {
		return nil
	}
	d, err := openDisk(root)
	if err != nil {
		return err
	}
	defer d.close()
	for base, at := range d.bases {
		bare, err := treewalk.OpenBare(at)
		if err != nil {
			return fmt.Errorf("cannot look for files beneath its mounts: %w", err)
		}
		d.bases[base] = bare
		unix.Close(at)
	}
	for _, m := range s.mounts {
		if !s.isDrivers(m) {
			continue
		}
		found, err := d.holdsData(m.Path)
		if err != nil {
			return fmt.Errorf("cannot look for files beneath its mounts: %w", err)
		}
		if found {
			return fmt.Errorf("files are hidden beneath the mount at %s (data-under-mount), and its driver may delete them; "+
				"move them away, or unmount it yourself so that they go to quarantine, and run again", m.Path)
		}
	}
	return nil
}
