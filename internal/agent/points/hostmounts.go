package points

import (
	"path"
	"slices"

	"github.com/belay-storage/belay/mounts"
)

// onHost reports whether a mount is in belay's namespace or, since belay may be
// in a container, in that of the first process.
func (v volumeMount) onHost() bool {
	return v.ns.Self || slices.ContainsFunc(v.ns.Processes, func(p mounts.Process) bool { return p.PID == 1 })
}

// copyOfAny returns a test for the chosen mounts of the host and their copies. A copy
// shows the same thing on the same directory, wherever its namespace has that directory.
func copyOfAny(found []volumeMount, chosen func(volumeMount) bool) func(volumeMount) bool {
	type sides struct{ on, origin mounts.Place }
	originals := map[sides]bool{}
	for _, v := range found {
		if v.onHost() && chosen(v) {
			originals[sides{v.on, v.Origin()}] = true
		}
	}
	return func(v volumeMount) bool { return originals[sides{v.on, v.Origin()}] }
}

// withoutHostsOwn leaves out the mounts by which the host has a borrowed volume's data
// anyway. The kernel does not say what a bind was made from, so every other mount of
// the data may be a bind of belay's.
func withoutHostsOwn(found []volumeMount, dirName string) []volumeMount {
	isOwn := copyOfAny(found, func(v volumeMount) bool {
		return v.owner == nobody && (dirName == "" || path.Base(v.Path) == dirName)
	})
	return slices.DeleteFunc(found, func(v volumeMount) bool { return v.owner == nobody && isOwn(v) })
}

// directFirst puts the binds that containers were given before the host's mounts and
// their copies, which are often only the way by which the volume reached a container.
func directFirst(found []volumeMount) []volumeMount {
	isHosts := copyOfAny(found, func(volumeMount) bool { return true })
	var direct, rest []volumeMount
	for _, v := range found {
		if isHosts(v) {
			rest = append(rest, v)
		} else {
			direct = append(direct, v)
		}
	}
	return append(direct, rest...)
}
