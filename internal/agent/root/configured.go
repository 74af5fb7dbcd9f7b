package root

import (
	"fmt"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// checkMounted refuses a path that is meant to be on a disk which is missing:
// what went there would fill the wrong disk, and vanish when the right one came.
func checkMounted(path string, configured []hostconf.Mount) error {
	for _, want := range configured {
		if want.Manual {
			continue
		}
		if want.Point = hostconf.Toward(want.Point, path); fspath.Contains(want.Point, path) && !hostconf.IsMounted(want.Point) {
			return fmt.Errorf("%s, but nothing is mounted there; mount it (%s) and try again", want, want.Command())
		}
	}
	return nil
}
