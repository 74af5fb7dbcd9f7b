package hostpath

import (
	"fmt"
	"os"
	"slices"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/container"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

// checkMounts is Busy while a disk that belongs above, at or beneath a path is
// not there. Its directory would pass for an empty disk.
func checkMounts(path string, required bool) error {
	path = hostconf.Resolve(path)
	configured, err := hostconf.Read("/")
	if err != nil {
		return fmt.Errorf("find which disks belong at %s: %w", path, err)
	}
	for _, want := range configured {
		want.Point = hostconf.Toward(want.Point, path)
		if concerns(want, path) && !hostconf.IsMounted(want.Point) {
			return missing(want, "")
		}
	}
	tables, err := container.Compare()
	if err != nil {
		return err
	}
	if tables != nil {
		if err := checkHost(tables, path); err != nil {
			return err
		}
	}
	if info, err := os.Stat(path); !required || err == nil && !info.IsDir() {
		return nil
	}
	if m, mounted, _ := mounts.At(path); !mounted || tables != nil && tables.OnlyBound(m) {
		return base.Errorf(driver.Busy, "%s is not a mount point, and belay/require-mount asks for one: mount its disk there, and belay will go on", path)
	}
	return nil
}

// concerns reports whether a configured mount is above, at or beneath a path. One beneath
// it counts only if the boot mounts it.
func concerns(want hostconf.Mount, path string) bool {
	return want.Point != "/" && (fspath.Contains(want.Point, path) || fspath.Contains(path, want.Point) && !want.Manual)
}

func missing(want hostconf.Mount, where string) error {
	return base.Errorf(driver.Busy, "%s%s, but nothing is mounted there: mount it (%s), and belay will go on", where, want, want.Command())
}

func checkHost(tables *container.Comparison, path string) error {
	if m, ok := tables.Unseen(path); ok {
		return base.Errorf(driver.Busy, "the host has %s (%s) mounted at %s, which belay cannot see from its container or mount namespace: "+
			"start belay with a recursive bind of a directory above it that follows the host (docker: -v DIR:DIR:rslave; Kubernetes: mountPropagation: HostToContainer)",
			m.Source, m.Type, m.Path)
	}
	configured, _ := hostconf.Read(container.HostRoot) // it takes the right to inspect PID 1
	names := tables.HostPaths(path)
	for _, want := range configured {
		if slices.ContainsFunc(names, func(name string) bool { return concerns(want, name) }) {
			if m, _ := tables.Host.Holding(want.Point); m.Path != want.Point {
				return missing(want, "on the host, ")
			}
		}
	}
	return nil
}
