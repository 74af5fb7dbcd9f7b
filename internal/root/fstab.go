package root

import (
	"fmt"

	"github.com/belay-storage/belay/internal/expected"
	"github.com/belay-storage/belay/internal/pathtext"
)

// checkMounted refuses a path that is meant to be on a disk which is missing:
// a root there would fill the wrong disk, and vanish when the right one came.
func checkMounted(path, fstab string) error {
	configured, err := expected.ReadFstab(fstab)
	for _, want := range configured {
		if want.Manual {
			continue
		}
		if point := expected.Toward(want.Point, path); pathtext.Contains(point, path) && !expected.IsMounted(point) {
			return fmt.Errorf("%s mounts %s at %s, but nothing is mounted there; mount it (mount %[3]s) and try again",
				fstab, want.Source, point)
		}
	}
	return err
}
