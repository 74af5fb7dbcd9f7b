package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

// reactionTime is long enough for a kubelet that is not backing off to act. It is a
// variable so that tests need not wait for it.
var reactionTime = 5 * time.Second

const (
	// longestBackoff is that of kubelet's volume operations, and statusLag the
	// time that it may take to update its Node.
	longestBackoff = 2*time.Minute + 2*time.Second
	statusLag      = 15 * time.Second
)

// checkMembership fails unless the cluster's Node is this machine. In any other
// cluster, every pod here would look like an orphan.
func (l *snapshot) checkMembership(c *cluster, here machine) error {
	there := c.node.Status.NodeInfo
	same := func(a, b string) bool { return a != "" && strings.EqualFold(a, b) }
	differ := func(a, b string) bool { return a != "" && b != "" && !same(a, b) }
	notReporting := slices.ContainsFunc(c.node.Status.Conditions, func(c nodeCondition) bool { return c.Type == "Ready" && c.Status == "Unknown" })
	runs := l.kubelet.PID != 0
	switch {
	case differ(here.MachineID, there.MachineID), differ(here.SystemUUID, there.SystemUUID) && !same(here.BootID, there.BootID):
		return fmt.Errorf("its node %q is another machine", l.node)
	case runs && (notReporting || differ(here.BootID, there.BootID)):
		return fmt.Errorf("kubelet runs here, but does not report to its node %q", l.node)
	case same(here.BootID, there.BootID), same(here.MachineID, there.MachineID), same(here.SystemUUID, there.SystemUUID):
		return nil
	case slices.ContainsFunc(l.sites, func(s *site) bool { return apiUID.MatchString(s.pod) && c.pods[s.pod] != "" }):
		return nil
	default:
		return fmt.Errorf("nothing shows that its node %q is this machine", l.node)
	}
}

// checkRepairable returns why a site must be left alone, or nil if its repair may go on.
// For a dry run, the pods in cleared count as gone. Use by processes is left to
// userScan.user.
func (l *snapshot) checkRepairable(s *site, cleared []string) error {
	switch {
	case l.cluster == nil:
		return fmt.Errorf("the node's pods are not known: %w", l.unknown)
	case l.kubelet.unseen:
		return errors.New("kubelet and its containers are outside this PID namespace; run with the host's (hostPID: true)")
	case s.unreadable != nil:
		return s.unreadable
	case s.pod != "" && l.cluster.pods[s.pod] != "":
		return fmt.Errorf("pod %s still exists", l.cluster.pods[s.pod])
	case s.pod != "" && l.isStatic(s.pod):
		return errors.New("it may belong to a static pod")
	case l.isYoung(s.changed):
		return fmt.Errorf("it changed %s ago, which is less than --grace", l.now.Sub(s.changed).Round(time.Second))
	}
	for _, p := range s.points {
		if p.node != "" && p.node != l.node {
			return fmt.Errorf("%s was set up for node %q, and not %q; check --node", p, p.node, l.node)
		}
		if p.handle == "" && p.mounted {
			return fmt.Errorf("%s is mounted and its handle is lost, so its driver cannot be told; unmount it yourself, and run again", p)
		}
	}
	if s.pod != "" {
		return nil
	}
	if s.points[0].handle == "" && len(s.strays) > 0 {
		return fmt.Errorf("its handle is lost, so its driver cannot be called, and %s may hold the driver's record of a device; "+
			"release any such device, move the files away yourself, and run again", s.strays[0])
	}
	if wants := l.wanting(s.points[0]); len(wants) > 0 {
		return fmt.Errorf("pod %s has the volume in its spec", wants[0].pod)
	}
	for _, pod := range l.publishers(s.points[0]) {
		if !slices.Contains(cleared, pod.path) {
			return fmt.Errorf("it is still published for pod %s", pod.pod)
		}
	}
	return nil
}

// checkForgotten fails if a running kubelet may believe that the volume is staged. It
// would not stage it again for the next pod, which would get a bare directory.
func (l *snapshot) checkForgotten(s *site) error {
	if s.pod != "" || l.kubelet.PID == 0 {
		return nil
	}
	p := s.points[0]
	if l.listsInUse(p) || !l.cluster.attaches[p.driver] && p.written.After(l.kubelet.started) {
		return errors.New("the running kubelet may still count on this staging; restart kubelet, and run again")
	}
	return nil
}

// checkUnstage fails if a running kubelet could come to use a staged volume while it is
// taken down. kubelet has no lock to take, so only a cordon keeps a new pod from arriving
// between the last list of pods and the end of the driver's call.
func (l *snapshot) checkUnstage(s *site) error {
	return cmp.Or(l.checkCordon(s), l.checkForgotten(s))
}

func (l *snapshot) checkCordon(s *site) error {
	if s.pod != "" || l.kubelet.PID == 0 || l.cluster.node.Spec.Unschedulable {
		return nil
	}
	return fmt.Errorf("kubelet is running, and could stage the volume for a new pod meanwhile; run kubectl cordon %s, and run again", l.node)
}

// listsInUse reports whether kubelet's Node lists the volume as in use. It lists only
// volumes that have an attach step.
func (l *snapshot) listsInUse(p *point) bool {
	return slices.ContainsFunc(l.cluster.node.Status.VolumesInUse, func(name string) bool { return p.is(parseUniqueName(name)) })
}

// kubeletWait is how long kubelet is given to finish a site itself, once nothing blocks
// it. kubelet must go first: if a volume's metadata vanishes, it keeps the volume attached
// until its own restart. Its backoff cannot be longer than the time for which it has been
// failing.
func (l *snapshot) kubeletWait(s *site) time.Duration {
	backoff := min(longestBackoff, l.now.Sub(l.kubelet.started), l.now.Sub(s.born))
	switch {
	case l.kubelet.PID == 0:
		return 0
	case l.checkForgotten(s) != nil:
		return backoff + statusLag
	case s.pod != "" && slices.ContainsFunc(s.points, func(p *point) bool { return p.damage == "" }):
		return backoff + reactionTime
	case len(s.points) > 0:
		return reactionTime
	default:
		return 0
	}
}

// verb is a kind of step.
type verb string

const (
	unmount    verb = "unmount"
	unpin      verb = "detach the loop device of"
	quarantine verb = "quarantine"
	save       verb = "copy"
	unpublish  verb = "unpublish"
	unstage    verb = "unstage"
	restore    verb = "restore"
	remove     verb = "remove"
)

type step struct {
	verb  verb
	path  string
	point *point
	mount mounts.Mount
}

func (s step) String() string {
	if s.verb == unpublish || s.verb == unstage {
		return fmt.Sprintf("%s %s at %s", s.verb, s.point, s.path)
	}
	return fmt.Sprintf("%s %s", s.verb, s.path)
}

// final reports whether a running kubelet is first given time to take the step itself.
func (s step) final() bool { return s.verb == unstage || s.verb == remove }

// plan lists the steps that clear a site, as far as they can be foreseen: an
// unmount may uncover more.
func (l *snapshot) plan(s *site) (steps []step) {
	for _, pin := range s.pins {
		steps = append(steps, step{verb: unpin, path: pin})
	}
	for _, m := range s.mounts {
		if !s.isDrivers(m) {
			steps = append(steps, step{verb: unmount, path: m.Path, mount: m})
		}
	}
	var saves, besideTargets, restores, unstages []step
	for _, path := range s.strays {
		switch {
		case s.pod == "":
			saves = append(saves, step{verb: save, path: path})
		case s.isBesideTarget(path):
			besideTargets = append(besideTargets, step{verb: quarantine, path: path})
		default:
			// These go before the driver is called, since many drivers delete what is at their target.
			steps = append(steps, step{verb: quarantine, path: path})
		}
	}
	for _, p := range s.points {
		if p.handle == "" {
			continue
		}
		if p.damage != "" && l.kubelet.PID != 0 && (s.pod != "" || l.listsInUse(p)) {
			restores = append(restores, step{verb: restore, path: p.metadata, point: p})
		}
		if s.pod == "" {
			unstages = append(unstages, step{verb: unstage, path: p.path, point: p})
		} else {
			steps = append(steps, step{verb: unpublish, path: p.path, point: p})
		}
	}
	// A restore lets kubelet resume its own teardown, so it follows the calls that could collide with that.
	return slices.Concat(steps, besideTargets, saves, restores, unstages, []step{{verb: remove, path: s.trees[len(s.trees)-1]}})
}

// isBesideTarget reports whether a path is in the directory that kubelet made for a
// target. A driver may keep there what it needs to unpublish the volume.
func (s *site) isBesideTarget(path string) bool {
	return slices.ContainsFunc(s.points, func(p *point) bool {
		return !p.block && path != p.path && filepath.Dir(path) == filepath.Dir(p.path)
	})
}

// isDrivers reports whether it is for a CSI driver to take a mount off. That is so for a
// mount at the path that the driver was given, and below a staging path, where some
// drivers mount instead. It is not so for what a pod mounted inside its volume.
func (s *site) isDrivers(m mounts.Mount) bool {
	return slices.ContainsFunc(s.points, func(p *point) bool {
		covered := slices.ContainsFunc(s.mounts, func(top mounts.Mount) bool { return top.Path == p.path })
		return m.Path == p.path || s.pod == "" && !covered && fspath.Contains(p.path, m.Path)
	})
}
