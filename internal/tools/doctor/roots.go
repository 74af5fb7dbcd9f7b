package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// checkRoots finds belay roots by their mounts, so it needs no list of them.
func checkRoots(ctx context.Context, e *exam) {
	roots := map[string][]*mounts.Mount{}
	for m := range e.own.all() {
		if root, _, ok := belayPoint(m.Path); ok && e.touches(root) && e.own.visible(m) {
			roots[root] = append(roots[root], m)
		}
	}
	seen := map[mounts.Place]bool{}
	for m := range e.own.all() { // in the table's order, so that a root comes before its aliases
		root, point, _ := belayPoint(m.Path)
		holder := e.own.holding(root)
		if roots[root] == nil || holder == nil {
			continue
		}
		place, _ := holder.Place(root)
		if seen[place] {
			continue
		}
		seen[place] = true
		served, err := bounded("root "+root, answerTimeout, func() (bool, error) { return served(root, point) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			e.skip("the belay root %s was not checked: %v", root, err)
		}
		if err != nil {
			continue
		}
		if holder.Master == 0 {
			e.requireShared(e.own, root, "this belay root")
		}
		if !served && !e.boundElsewhere(roots[root]) && !e.inUse(ctx, roots[root]) {
			e.report(finding.Finding{
				Code: "abandoned-root", Severity: finding.Warning, Path: root,
				Message: fmt.Sprintf("this belay root has %s, but no belay serves it and no process uses them", plural(len(roots[root]), "mount")),
				Fix:     fmt.Sprintf("if its workloads are finished, `belay --root %s node drain` releases them; otherwise start them, or `belay serve`", hostconf.Quote(root)),
			})
		}
	}
}

// served reports whether a belay holds the root. It does not try the lock,
// which would turn a command away. It fails with fs.ErrNotExist if the
// directory only looks like a root.
func served(root string, point layout.Point) (bool, error) {
	if _, err := os.Lstat(filepath.Join(root, layout.Identity)); err != nil {
		if _, err := os.Lstat(point.Marker(root)); err != nil {
			return false, err
		}
	}
	dir, err := os.Open(root)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	return slices.ContainsFunc(names, func(name string) bool {
		// By descriptor, since the root's path may be too long for an address.
		return strings.HasSuffix(name, ".sock") && listens(byDescriptor(int(dir.Fd()))+"/"+name)
	}), err
}

func listens(socket string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	err = unix.Connect(fd, &unix.SockaddrUnix{Name: socket})
	return err == nil || errors.Is(err, unix.EAGAIN)
}

// boundElsewhere reports whether another namespace has one of the mounts at a
// place of its own, as a container or `belay run` does. A mere copy of the
// host's table does not count.
func (e *exam) boundElsewhere(list []*mounts.Mount) bool {
	origins := map[mounts.Place]bool{}
	for _, m := range list {
		origins[m.Origin()] = true
	}
	known := map[[2]mounts.Place]bool{}
	for m := range e.own.all() {
		point, _ := e.own.point(m)
		known[[2]mounts.Place{point, m.Origin()}] = true
	}
	for i := range e.scan.Namespaces[1:] {
		v := indexMounts(&e.scan.Namespaces[i+1])
		for m := range v.all() {
			if point, _ := v.point(m); origins[m.Origin()] && !known[[2]mounts.Place{point, m.Origin()}] {
				return true
			}
		}
	}
	return false
}

func (e *exam) inUse(ctx context.Context, list []*mounts.Mount) bool {
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		e.skip("the users of belay's mounts are not known: %v", err)
		return true
	}
	if usage.Incomplete != nil {
		e.skip("not every user of belay's mounts may have been seen: %v", usage.Incomplete)
	}
	ids, origins := map[int]bool{}, map[mounts.Place]bool{}
	for _, m := range list {
		ids[m.ID], origins[m.Origin()] = true, true
	}
	// A service with a namespace of its own uses the copies that it has there.
	for _, ns := range e.scan.Namespaces[1:] {
		for _, m := range ns.Mounts {
			if _, _, ok := belayPoint(m.Path); ok && origins[m.Origin()] {
				ids[m.ID] = true
			}
		}
	}
	return slices.ContainsFunc(usage.Uses, func(use mounts.Use) bool { return ids[use.MountID] && use.Process.PID != os.Getpid() })
}
