package validate

import (
	"path"
	"strings"

	"github.com/belay-storage/belay/api"
)

// Overlap reports whether one of two absolute paths is the other, or holds it.
func Overlap(a, b string) bool { return beneath(a, b) || beneath(b, a) }

func beneath(name, dir string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

// modes checks how each mount follows its source, alone and beside the others.
func (c *checker) modes(mounts []api.Mount, volumes map[string]api.WorkloadVolume) {
	fields := MountFields(mounts)
	for i, m := range mounts {
		propagation, recursion := fields[i]+".mountPropagation", fields[i]+".recursiveReadOnly"
		volume, both := volumes[m.Volume], m.Propagation == api.Bidirectional
		switch {
		case m.Propagation != "" && m.Propagation != api.HostToContainer && !both:
			c.fail(propagation, "%.64q is not a propagation; give HostToContainer or Bidirectional, or leave it out", m.Propagation)
		case m.Recursion != "" && m.Recursion != api.RecursionEnabled && m.Recursion != api.RecursionDisabled:
			c.fail(recursion, "%.64q is not a mode; give Enabled or Disabled, or leave it out", m.Recursion)
		case m.Device && (m.Propagation != "" || m.Recursion != ""):
			c.fail(fields[i], "a raw device has no mounts beneath it; remove mountPropagation and recursiveReadOnly")
		case m.Recursion == api.RecursionEnabled && !m.ReadOnly:
			c.fail(recursion, "needs readOnly: true; add that, or remove this")
		case m.Recursion == api.RecursionEnabled && m.Propagation != "":
			c.fail(recursion, "cannot be combined with mountPropagation %s, since later mounts arrive writable; remove one of the two", m.Propagation)
		case both && volume.HostPath == nil && volume.Claim == "":
			c.fail(propagation, "only a hostPath or local volume can be Bidirectional; use HostToContainer")
		case both && m.SubPath != "":
			c.fail(propagation, "a subPath cannot be Bidirectional; give the volume that path instead")
		}
		for j, other := range mounts {
			if !both || c.err != nil {
				break
			}
			source := volumes[other.Volume].HostPath
			switch {
			case i == j:
			case other.Container == m.Container && beneath(other.Path, m.Path):
				c.fail(fields[j]+".mountPath", "%.256q overlaps the Bidirectional mount at %.256q, so it would spread to the host and multiply the mount table; choose a path outside",
					other.Path, m.Path)
			case other.Propagation == api.Bidirectional && other.Volume != m.Volume && volume.HostPath != nil && source != nil && Overlap(volume.HostPath.Path, source.Path):
				c.fail(fields[j]+".mountPropagation", "%.256q overlaps %.256q, and two Bidirectional mounts that overlap multiply the mount table; keep only the outer one",
					source.Path, volume.HostPath.Path)
			}
		}
	}
}
