package hostpath

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/mounts"
)

// Vet refuses a path and a propagation that the root's node could not publish now. It
// enters no mount but that of "/", so it cannot hang. A publish may still refuse what
// passes here.
func Vet(root, path string, propagation api.Propagation) error {
	resolved := hostconf.Toward(path, "/")
	if err := checkOverlap(path, resolved, root); err != nil || propagation == "" {
		return err
	}
	table, _ := mounts.Read() // without it, the publish decides
	if holder, ok := table.Holding(resolved); ok {
		return checkPropagation(path, holder, propagation)
	}
	return nil
}

func checkPropagation(path string, holder mounts.Mount, propagation api.Propagation) error {
	kind := "private"
	switch {
	case propagation == "", holder.Shared != 0, holder.Master != 0 && propagation == api.HostToContainer:
		return nil
	case holder.Master != 0:
		kind = "a slave"
	}
	return base.Errorf(driver.Busy, "mountPropagation %s is not possible: %s is on the mount at %s, which is %s, not shared: "+
		"run `mount --make-rshared %s`, or in a container bind it with rshared", propagation, path, holder.Path, kind, hostconf.Quote(holder.Path))
}

// attachingPeer makes the check for overlaps and the mount one step.
var attachingPeer sync.Mutex

// attachBind publishes source with a propagation that it is known to allow.
func attachBind(root string, source *os.File, target string, options mount.Options, propagation api.Propagation, topOnly bool) error {
	var holder mounts.Mount
	if propagation != "" {
		var err error
		holder, _, err = mounts.Of(int(source.Fd()))
		if err == nil {
			err = checkPropagation(source.Name(), holder, propagation)
		}
		if err != nil {
			return err
		}
	}
	tree, err := mount.CloneRecursive(source, options, mount.Recursion{Propagation: base.Propagation(propagation), TopOnly: topOnly})
	if err != nil {
		return err
	}
	defer tree.Close()
	if propagation != api.Bidirectional {
		return tree.Attach(target)
	}
	attachingPeer.Lock()
	defer attachingPeer.Unlock()
	if err := checkAlone(root, source, holder); err != nil {
		return err
	}
	return tree.AttachPeer(target)
}

// checkAlone is Busy while another bidirectional target shows a part of source.
func checkAlone(root string, source *os.File, holder mounts.Mount) error {
	path, err := mount.RealPath(source)
	if err != nil {
		return err
	}
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	top, _ := holder.Place(path)
	places := []mounts.Place{top}
	for _, m := range table.Under(path) {
		places = append(places, m.Origin())
	}
	workloads := filepath.Join(hostconf.Resolve(root), layout.Workloads)
	for _, target := range table.Under(workloads) {
		if filepath.Dir(filepath.Dir(target.Path)) != workloads {
			continue
		}
		if _, err := os.Lstat(target.Path + mount.PeerSuffix); err != nil {
			continue
		}
		for _, m := range table.Under(target.Path) {
			if slices.ContainsFunc(places, func(p mounts.Place) bool { return p.Contains(m.Origin()) || m.Origin().Contains(p) }) {
				return base.Errorf(driver.Busy, "%s overlaps the Bidirectional mount at %s, and the two would multiply the mount table: "+
					"delete that workload (`belay mounts %[2]s` names it), or use HostToContainer", source.Name(), target.Path)
			}
		}
	}
	return nil
}
