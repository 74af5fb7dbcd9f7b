package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/loop"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// userScan is what uses files on the machine.
type userScan struct {
	// namespaces has the caller's first.
	namespaces []mounts.Namespace
	usage      *mounts.Usage
	// loops maps each loop device to its file.
	loops map[string]string
	// devices maps the ID of each mount of a block device's node to that device.
	devices map[int]uint64
}

// checkUnused fails if a site is in use, or may be. It scans more than once, since kubelet
// opens the files of a volume each time that it fails to tear it down.
func checkUnused(ctx context.Context, s *site, sites []*site, cleared []string) (v *userScan, err error) {
	for try := range 3 {
		time.Sleep(time.Duration(try) * 70 * time.Millisecond)
		v, err = scanUsers(ctx, s)
		if err == nil {
			err = v.user(s, sites, cleared)
		}
		if err == nil {
			break
		}
	}
	return v, err
}

// scanUsers fails unless it could inspect every process.
func scanUsers(ctx context.Context, s *site) (*userScan, error) {
	usage, err := mounts.ScanUsage(ctx)
	if err != nil {
		return nil, err
	}
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(usage.Incomplete, scan.Incomplete); err != nil {
		return nil, fmt.Errorf("cannot tell whether it is in use: %w", err)
	}
	v := &userScan{namespaces: scan.Namespaces, usage: usage, loops: loop.Files(), devices: map[int]uint64{}}
	for _, m := range s.mounts {
		var stat unix.Stat_t
		// A stat cannot hang on these filesystems, unless the path leads through another mount.
		direct := (m.Type == "devtmpfs" || m.Type == "tmpfs") && slices.Contains(s.trees, m.Path)
		if direct && unix.Lstat(m.Path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			v.devices[m.ID] = stat.Rdev
		}
	}
	return v, nil
}

// located is a mount and the place that it is mounted on. Its copies in other
// namespaces have the same place, and a bind of it has another.
type located struct {
	mounts.Entry
	on mounts.Place
	// host is set in the caller's namespace and in that of PID 1.
	host bool
}

func (v *userScan) locate() (all []located) {
	for i := range v.namespaces {
		ns := &v.namespaces[i]
		host := ns.Self || slices.ContainsFunc(ns.Processes, func(p mounts.Process) bool { return p.PID == 1 })
		byID := make(map[int]*mounts.Mount, len(ns.Mounts))
		for j := range ns.Mounts {
			byID[ns.Mounts[j].ID] = &ns.Mounts[j]
		}
		for _, m := range ns.Mounts {
			l := located{Entry: mounts.Entry{Namespace: ns, Mount: m}, host: host}
			if parent := byID[m.Parent]; parent != nil {
				l.on, _ = parent.Place(m.Path)
			}
			all = append(all, l)
		}
	}
	return all
}

func (l located) String() string {
	if l.Namespace.Self || len(l.Namespace.Processes) == 0 {
		return "mounted at " + l.Mount.Path
	}
	return fmt.Sprintf("mounted at %s by %s", l.Mount.Path, who.Namespace(l.Namespace))
}

func anyContains(places []mounts.Place, p mounts.Place) bool {
	return slices.ContainsFunc(places, func(place mounts.Place) bool { return place.Contains(p) })
}

// placesOf returns where a site's trees are, beneath whatever is mounted on them.
func (v *userScan) placesOf(s *site) (places []mounts.Place) {
	for _, tree := range s.trees {
		holder, _ := v.namespaces[0].Mounts.Holding(filepath.Dir(tree))
		if place, ok := holder.Place(tree); ok {
			places = append(places, place)
		}
	}
	return places
}

// user returns what keeps a site in use, or nil. It does no I/O. The mounts of the
// sites in cleared count as gone, for a dry run.
func (v *userScan) user(s *site, sites []*site, cleared []string) error {
	trees, all := v.placesOf(s), v.locate()
	if len(trees) < len(s.trees) {
		return fmt.Errorf("cannot tell which mount holds %s", s.path)
	}
	// own is where the site's mounts are, and gone where the cleared ones are.
	own, gone, onHost := map[mounts.Place]bool{}, map[mounts.Place]bool{}, map[mounts.Place]bool{}
	var shared []mounts.Place
	for _, m := range all {
		onHost[m.on] = onHost[m.on] || m.host
		if !m.Namespace.Self {
			continue
		}
		i := slices.IndexFunc(sites, func(other *site) bool { return withinAny(other.trees, m.Mount.Path) })
		switch {
		case i < 0:
		case sites[i] == s:
			own[m.on] = true
		case slices.Contains(cleared, sites[i].path):
			gone[m.on] = true
		case sites[i].pod != "":
			shared = append(shared, m.Mount.Origin())
		}
	}
	// Use of a volume that another pod shares proves nothing about this pod. Its own
	// containers are still found, by their binds of other files in its directory.
	var volumes []mounts.Place
	var uses []mounts.Use
	var devices []uint64
	for _, m := range s.mounts {
		if s.pod != "" && anyContains(shared, m.Origin()) {
			continue
		}
		volumes = append(volumes, m.Origin())
		if device, ok := v.devices[m.ID]; ok {
			devices, uses = append(devices, device), append(uses, v.usage.OfBlockDevice(device)...)
		}
	}
	for _, place := range slices.Concat(trees, volumes) {
		uses = append(uses, v.usage.Of(place)...)
	}
	for _, m := range all {
		if own[m.on] {
			uses = append(uses, v.usage.OfMount(m.Mount)...)
		}
	}
	uses = slices.DeleteFunc(uses, s.isProbe)
	if len(uses) > 0 {
		return fmt.Errorf("it is in use by %s: %s %s", who.Process(uses[0].Process), uses[0].Kind, uses[0].Path)
	}
	for _, m := range all {
		switch origin := m.Mount.Origin(); {
		case own[m.on], gone[m.on]:
		case anyContains(trees, m.on):
			return fmt.Errorf("a filesystem is %s, in a mount namespace that does not share it with this one", m)
		case anyContains(trees, origin):
			return fmt.Errorf("a part of it is %s", m)
		// What a pod's volume is a bind of stays mounted on the host.
		case anyContains(volumes, origin) && (s.pod == "" || !onHost[m.on]), slices.Contains(devices, m.Mount.Device):
			return fmt.Errorf("its volume is also %s", m)
		}
	}
	for device, file := range v.loops {
		isPin := func(other *site) bool {
			return (other == s || slices.Contains(cleared, other.path)) && slices.Contains(other.pins, file)
		}
		if withinAny(s.trees, file) && !slices.ContainsFunc(sites, isPin) {
			return fmt.Errorf("%s is the file of the loop device %s", file, device)
		}
	}
	return nil
}

// isProbe recognises the doctor's own probe of a mount, which lasts for as long as the
// mount hangs.
func (s *site) isProbe(use mounts.Use) bool {
	return use.Process.Command == doctorName && use.Kind == mounts.OpenFile &&
		slices.ContainsFunc(s.mounts, func(m mounts.Mount) bool { return m.Device == use.Place.Device })
}

// isAlone reports whether the mounts that match are one mount and its copies.
func (v *userScan) isAlone(match func(mounts.Mount) bool) bool {
	places := map[mounts.Place]bool{}
	for _, m := range v.locate() {
		if match(m.Mount) {
			places[m.on] = true
		}
	}
	return len(places) == 1
}
