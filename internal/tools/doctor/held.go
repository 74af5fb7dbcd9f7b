package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/mounts"
)

// checkHeld finds the filesystems that the host has unmounted, and that another namespace
// still has.
func checkHeld(_ context.Context, e *exam) {
	// The table of a process that may not be inspected is read all the same.
	proc, _ := e.own.Mounts.Holding("/proc")
	if _, hidden := proc.Option("hidepid"); e.scan.Incomplete != nil && (hidden || !errors.Is(e.scan.Incomplete, fs.ErrPermission)) {
		e.skip("not every mount namespace may have been seen: %v", e.scan.Incomplete)
	}
	// From a namespace of its own, the doctor must not take the host for a holder.
	first := map[uint64]bool{}
	if ns := e.scan.NamespaceOf(1); ns != nil {
		for _, m := range ns.Mounts {
			first[m.Device] = true
		}
	}
	gone := func(m mounts.Mount) bool { return !e.host.devices[m.Device] && !first[m.Device] && !isSystemMount(&m) }
	for i := range e.scan.Namespaces {
		ns := &e.scan.Namespaces[i]
		if ns.Self || !slices.ContainsFunc(ns.Mounts, gone) {
			continue
		}
		v := indexMounts(ns)
		settled := map[uint64]bool{}
		if top := v.holding("/"); top != nil {
			settled[top.Device] = true // a container's own disk
		}
		for m := range v.all() {
			if !settled[m.Device] && gone(*m) {
				settled[m.Device] = e.held(v, m)
			}
		}
	}
}

func (e *exam) held(v *mountIndex, m *mounts.Mount) bool {
	// former is the path at which the host had the mount, if this one is a copy of that.
	var former string
	point, _ := v.point(m)
	for name, holder := range e.host.paths(point) {
		if former == "" && !systemPath(name) && (holder.Type != "overlay" || holder.Path == "/") {
			former = name
		}
	}
	asked := slices.ContainsFunc(v.Processes, func(p mounts.Process) bool { return p.PID == e.PID })
	switch named := e.named(former); {
	case onDisk(m) && (len(e.Paths) == 0 || named || e.named(m.Path) || asked):
	case former == "":
		return false
	// Services mount a tmpfs of their own over the host's directories all the time.
	case named && !slices.Contains([]string{"/home", "/root", "/tmp", "/var/tmp"}, former):
	case len(e.Paths) == 0 && (!inMemory(m) || pathOwner(former).Kind != ""):
	default:
		return false
	}
	user := who.Namespace(v.Namespace)
	f := finding.Finding{
		Code: "held-in-namespace", Severity: finding.Warning, Path: former,
		Message: fmt.Sprintf("%s is not mounted on the host, but is at %s for %s, which keeps it busy", describe(m), m.Path, user),
		Fix:     user.Advice(),
	}
	if former == "" {
		f.Path = m.Path
	}
	if len(v.Processes) > 0 {
		f.Fix = fmt.Sprintf("restart %s, or run `nsenter -t %d -m umount %s`; give it slave propagation "+
			"(docker: -v DIR:DIR:rslave; Kubernetes: mountPropagation: HostToContainer) so that it follows the host's unmounts",
			user.Name(), user.PID, hostconf.Quote(m.Path))
	}
	e.report(f)
	return true
}
