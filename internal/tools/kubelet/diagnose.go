package kubelet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/tools/finding"
)

// The codes of the findings.
const (
	orphanedPod          = "orphaned-pod"
	leakedStaging        = "leaked-staging"
	strayFiles           = "stray-files"
	damagedMetadata      = "damaged-metadata"
	detachedWhileMounted = "detached-while-mounted"
	staleAttachment      = "stale-attachment"
	mountInEmptyDir      = "mount-in-emptydir"
	clusterUnknown       = "cluster-unknown"
)

const runFix = "see the plan with belay doctor --fix --dry-run, and then run it with --fix"

// snapshot is what is known of a node at one moment. Its methods do no I/O.
type snapshot struct {
	sites   []*site
	kubelet Kubelet
	// staticPods is the text of their manifests.
	staticPods string
	node       string
	// cluster is nil if it could not be read whole, or is not this node's, and
	// unknown then says why.
	cluster *cluster
	unknown error
	now     time.Time
	grace   time.Duration
}

func (l *snapshot) site(path string) *site {
	if i := slices.IndexFunc(l.sites, func(s *site) bool { return s.path == path }); i >= 0 {
		return l.sites[i]
	}
	return nil
}

func (l *snapshot) isStatic(uid string) bool {
	return !apiUID.MatchString(uid) || strings.Contains(l.staticPods, uid)
}

// publishers returns the pods that have a volume in their directories.
func (l *snapshot) publishers(staged *point) (pods []*site) {
	for _, s := range l.sites {
		if s.pod != "" && slices.ContainsFunc(s.points, func(p *point) bool { return staged.matches(p.volume, p.pv) }) {
			pods = append(pods, s)
		}
	}
	return pods
}

// wanting returns the pods of the cluster that want a volume, or may.
func (l *snapshot) wanting(staged *point) (wants []want) {
	for _, w := range l.cluster.wants {
		vague := w.handle == "" && w.driver != "" && w.driver == staged.driver && !l.hasPublished(w)
		if vague || staged.matches(w.volume, w.pv) {
			wants = append(wants, w)
		}
	}
	return wants
}

// hasPublished reports whether the pod's directory shows the handle that w lacks.
func (l *snapshot) hasPublished(w want) bool {
	return slices.ContainsFunc(l.sites, func(s *site) bool {
		return s.pod == w.uid && slices.ContainsFunc(s.points, func(p *point) bool { return p.pv == w.pv && p.handle != "" })
	})
}

// abandoned reports whether a site is known to serve no pod.
func (l *snapshot) abandoned(s *site) bool {
	switch {
	case l.cluster == nil:
		return false
	case s.pod != "":
		return l.cluster.pods[s.pod] == "" && !l.isStatic(s.pod)
	default:
		return !slices.ContainsFunc(l.wanting(s.points[0]), func(w want) bool { return !w.finished }) &&
			!slices.ContainsFunc(l.publishers(s.points[0]), func(pod *site) bool { return !l.abandoned(pod) })
	}
}

func (l *snapshot) isYoung(changed time.Time) bool {
	return l.grace > 0 && l.now.Sub(changed) < l.grace
}

// diagnose returns the findings that a repair of the site would clear. The first
// is the one that calls for it, if any does.
func (l *snapshot) diagnose(s *site) (found []finding.Finding) {
	add := func(code string, severity finding.Severity, path, fix, format string, args ...any) {
		found = append(found, finding.Finding{Code: code, Severity: severity, Path: path, Fix: fix, Message: fmt.Sprintf(format, args...)})
	}
	abandoned, severity := l.abandoned(s), finding.Warning
	if len(s.mounts) > 0 && !l.isYoung(s.changed) {
		severity = finding.Error
	}
	fix := runFix
	switch {
	case !abandoned:
		fix = "delete the pod, with --force if its containers have stopped and it stays, and run belay doctor --fix"
	case s.pod != "":
		add(orphanedPod, severity, s.path, fix, "the cluster has no pod %s on this node, but its files are still here, with %s", s.pod, countMounts(s))
	default:
		add(leakedStaging, severity, s.path, fix, "no pod of this node wants %s, but it is still staged, with %s", s.points[0], countMounts(s))
	}
	for _, p := range s.points {
		// kubelet makes the directory before the file, and removes the file first.
		inFlux := !abandoned && !p.mounted && l.isYoung(s.changed)
		if p.damage != "" && !inFlux && (!p.block || s.pod == "") {
			add(damagedMetadata, finding.Error, p.metadata, fix, "%s of %s %s, so kubelet cannot tear the volume down", metadataName, p, p.damage)
		}
	}
	for _, path := range s.strays {
		switch {
		case abandoned:
			add(strayFiles, finding.Error, path, fix, "nothing is mounted here, and yet there are files; they may be somebody's data or the driver's own, and kubelet cannot remove the directory")
		case l.isBareVolume(s, path):
			add(strayFiles, finding.Error, path, fix, "the volume is not mounted here, so these files are on the node's own disk")
		}
	}
	for _, dir := range s.scratch {
		for _, m := range s.mounts {
			if strings.Contains(dir, "/"+emptyDir+"/") && m.Path != dir && fspath.Contains(dir, m.Path) {
				add(mountInEmptyDir, finding.Error, m.Path, "unmount it before the pod is deleted",
					"%s (type %s) is mounted inside an emptyDir; kubelet deletes every file on it when it removes the pod", m.Source, m.Type)
			}
		}
	}
	return found
}

// isBareVolume reports whether stray files are what a pod wrote in place of its volume.
// They may instead be a driver's own at a staging path, or those of a newer kubelet.
func (l *snapshot) isBareVolume(s *site, path string) bool {
	if s.pod != "" {
		return fspath.Contains(s.path+"/volumes", path)
	}
	for _, pod := range l.publishers(s.points[0]) {
		for _, m := range pod.mounts {
			if _, below, _ := strings.Cut(path, "/kubernetes.io/csi/"); strings.HasSuffix(m.Root, "/"+below) {
				return true
			}
		}
	}
	return false
}

func countMounts(s *site) string {
	if len(s.mounts) == 1 {
		return "1 mount"
	}
	return fmt.Sprintf("%d mounts", len(s.mounts))
}

// compareAttachments returns the findings that only the cluster can clear.
func (l *snapshot) compareAttachments(attachments []attachment) (found []finding.Finding) {
	needed := map[string]bool{}
	// A staged volume is reported at its staging path.
	for _, s := range slices.Backward(l.sites) {
		for _, p := range s.points {
			name := p.attachmentName(l.node)
			if p.handle == "" || needed[name] || !p.mounted || p.inline {
				continue
			}
			needed[name] = true
			attached := slices.ContainsFunc(attachments, func(a attachment) bool { return a.name == name && a.attached })
			if l.cluster.attaches[p.driver] && !attached {
				found = append(found, finding.Finding{
					Code: detachedWhileMounted, Severity: finding.Error, Path: p.path,
					Message: fmt.Sprintf("%s is mounted here, but the cluster does not have it attached to this node, and may give it to another", p),
					Fix:     "delete any pod that uses it on this node, and run belay doctor --fix",
				})
			}
		}
	}
	for _, a := range attachments {
		wanted := slices.ContainsFunc(l.cluster.wants, func(w want) bool {
			return a.pv != "" && w.pv == a.pv || w.attachmentName(l.node) == a.name || w.handle == "" && w.driver == a.driver
		})
		if !wanted && !needed[a.name] && !l.isYoung(a.changed) {
			found = append(found, finding.Finding{
				Code: staleAttachment, Severity: finding.Warning, Path: "volumeattachment/" + a.name,
				Message: fmt.Sprintf("%s of %s is attached to this node, which has no mount of it and no pod that wants it", cmp.Or(a.pv, "a volume"), a.driver),
				Fix:     "clear the node's other findings; if it stays, see kubectl describe volumeattachment " + a.name + ", and restart kubelet if the Node lists it in volumesInUse",
			})
		}
	}
	return found
}
