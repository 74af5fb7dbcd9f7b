package kubelet

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

// apiUID is the form of every UID that an API server gives. kubelet names a
// static pod by a hash, which has no dashes.
var apiUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// volume is a CSI volume.
type volume struct{ driver, handle string }

func (v volume) String() string { return fmt.Sprintf("volume %q of %s", v.handle, v.driver) }

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func (v volume) attachmentName(node string) string { return "csi-" + digest(v.handle+v.driver+node) }

// point is a path at which a CSI driver was asked to stage or publish.
type point struct {
	// The volume's handle is empty if it has been lost.
	volume
	path string
	// pv is the name of the PersistentVolume or inline volume, and hash the digest
	// of the handle. kubelet's layout gives one or the other.
	pv, hash string
	// inline is set for a volume that lives and dies with its pod.
	block, inline bool
	// mounted is set if anything is mounted at or beneath path.
	mounted bool

	// metadata is the path of vol_data.json, and damage what is wrong with it.
	metadata, damage string
	node             string
	written          time.Time
}

// adopt takes the one of the candidates that the point's directory is named for.
func (p *point) adopt(candidates []volume) {
	if i := slices.IndexFunc(candidates, p.is); i >= 0 {
		p.volume = candidates[i]
	}
}

func (p *point) is(v volume) bool {
	return v.handle != "" && v.driver == p.driver && (v.handle == p.handle || digest(v.handle) == p.hash)
}

// matches is satisfied by either name, since a false match only keeps a volume staged.
func (p *point) matches(v volume, pv string) bool { return p.is(v) || pv != "" && pv == p.pv }

func (p *point) String() string {
	switch {
	case p.handle != "":
		return p.volume.String()
	case p.pv != "":
		return fmt.Sprintf("volume %q", p.pv)
	default:
		return "a volume of " + p.driver
	}
}

// site is what is judged and repaired as one: all that a pod has on the node, or
// all that a staged volume has.
type site struct {
	// pod is the name of the pod's directory, or empty for a staged volume.
	pod string
	// path is what findings call it.
	path string
	// trees are the files and directories that make it up, those with metadata last.
	trees  []string
	points []*point
	// mounts are those in the trees, in an order in which they can be unmounted.
	mounts mounts.Table
	// pins are the binds of a raw device that kubelet keeps open with a loop device.
	pins []string
	// bare are the paths that should be empty unless something is mounted on them.
	// strays are those of them that hold files.
	bare, strays []string
	// scratch are the volumes whose files die with the pod.
	scratch []string

	born, changed time.Time
	// unreadable is set if a part of the site could not be read.
	unreadable error
}

func withinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return fspath.Contains(dir, path) })
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// clockSkew allows for the API server's clock being ahead of the node's.
const clockSkew = time.Minute

// vouchesFor reports whether a PersistentVolume is the one that a site knew by
// that name. One that was made later may stand for another volume.
func vouchesFor(pv apiVolume, s *site, sites []*site) bool {
	return pv.Metadata.CreationTimestamp.Before(s.born.Add(clockSkew)) ||
		slices.ContainsFunc(sites, func(other *site) bool { return other.pod == "" && other.points[0].is(pv.volume()) })
}

// stagedUnder returns the one staged volume that a pod's point is a bind of, if any.
func stagedUnder(p *point, s *site, sites []*site) (v volume) {
	i := slices.IndexFunc(s.mounts, func(m mounts.Mount) bool { return m.Path == p.path })
	if i < 0 || s.pod == "" {
		return volume{}
	}
	same := func(m mounts.Mount) bool { return m.Origin() == s.mounts[i].Origin() }
	for _, other := range sites {
		if other.pod == "" && slices.ContainsFunc(other.mounts, same) {
			if v != (volume{}) {
				return volume{}
			}
			v = other.points[0].volume
		}
	}
	return v
}
