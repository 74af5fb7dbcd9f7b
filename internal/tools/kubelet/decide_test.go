package kubelet

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/mounts"
)

const (
	orphanUID = "00000000-0000-0000-0000-00000000000a"
	liveUID   = "00000000-0000-0000-0000-00000000000b"
	staticUID = "0123456789abcdef0123456789abcdef"
)

var (
	noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	data = volume{"csi.example", "data"}
)

// scene is an old orphan, and the staged volume that it has published.
type scene struct {
	*snapshot
	pod, staged *site
}

func newScene() scene {
	old := noon.Add(-time.Hour)
	pod := &site{pod: orphanUID, path: "/k/pod", trees: []string{"/k/pod"}, born: old, changed: old,
		points: []*point{{volume: data, pv: "pv", path: "/k/pod/csi/mount", node: "node", mounted: true, written: old}},
		mounts: mounts.Table{{ID: 3, Parent: 1, Device: 8, Root: "/", Path: "/k/pod/csi/mount"}}}
	staged := &site{path: "/k/stage/mount", trees: []string{"/k/stage"}, born: old, changed: old,
		points: []*point{{volume: data, hash: digest(data.handle), path: "/k/stage/mount", mounted: true, written: old}},
		mounts: mounts.Table{{ID: 2, Parent: 1, Device: 8, Root: "/", Path: "/k/stage/mount"}}}
	return scene{&snapshot{sites: []*site{pod, staged}, node: "node", now: noon, grace: 5 * time.Minute,
		cluster: &cluster{pods: map[string]string{}, attaches: map[string]bool{}}}, pod, staged}
}

// wantReason wants no error if the reason is empty.
func wantReason(t *testing.T, name string, err error, reason string) {
	t.Helper()
	if (err == nil) != (reason == "") || err != nil && !strings.Contains(err.Error(), reason) {
		t.Errorf("%s: got %v, want %q", name, err, reason)
	}
}

type sceneCases map[string]struct {
	change func(scene)
	reason string
}

func (cases sceneCases) run(t *testing.T, decide func(scene) error) {
	t.Helper()
	for name, c := range cases {
		s := newScene()
		c.change(s)
		wantReason(t, name, decide(s), c.reason)
	}
}

func TestOnlyAProvenOrphanMayBeRepaired(t *testing.T) {
	sceneCases{
		"orphan":                 {func(scene) {}, ""},
		"no list":                {func(s scene) { s.cluster, s.unknown = nil, errors.New("refused") }, "not known"},
		"in the list":            {func(s scene) { s.cluster.pods[orphanUID] = "a/b" }, "a/b still exists"},
		"named by a hash":        {func(s scene) { s.pod.pod = staticUID }, "static"},
		"UID in a manifest":      {func(s scene) { s.staticPods = "uid: " + orphanUID }, "static"},
		"young":                  {func(s scene) { s.pod.changed = noon.Add(-time.Minute) }, "--grace"},
		"from the future":        {func(s scene) { s.pod.changed = noon.Add(time.Hour) }, "--grace"},
		"of another node":        {func(s scene) { s.pod.points[0].node = "old" }, "--node"},
		"half read":              {func(s scene) { s.pod.unreadable = errors.New("I/O error") }, "I/O"},
		"processes out of sight": {func(s scene) { s.kubelet.unseen = true }, "PID namespace"},
		"lost and mounted":       {func(s scene) { s.pod.points[0].handle = "" }, "handle is lost"},
		"lost and unmounted":     {func(s scene) { s.pod.points[0].handle, s.pod.points[0].mounted = "", false }, ""},
	}.run(t, func(s scene) error { return s.checkRepairable(s.pod, nil) })
}

func TestNoVolumeIsUnstagedThatAPodMayWant(t *testing.T) {
	wants := func(w want) func(scene) {
		w.pod, w.uid = "a/b", liveUID
		return func(s scene) { s.cluster.wants = []want{w} }
	}
	sceneCases{
		"unwanted":               {wants(want{volume: volume{data.driver, "other"}, pv: "other"}), ""},
		"same handle elsewhere":  {wants(want{volume: volume{"other.example", data.handle}}), ""},
		"wanted":                 {wants(want{volume: data, pv: "alias"}), "a/b"},
		"by a finished pod":      {wants(want{volume: data, finished: true}), "a/b"},
		"by an in-tree volume":   {wants(want{volume: volume{driver: data.driver}}), "a/b"},
		"published for a static": {func(s scene) { s.sites = append(s.sites, &site{pod: staticUID, points: s.pod.points}) }, "still published"},
		"by its name alone": {func(s scene) {
			s.staged.points[0].pv = "pv"
			wants(want{pv: "pv"})(s)
		}, "a/b"},
		"by the digest of a lost handle": {func(s scene) {
			s.staged.points[0].handle, s.staged.points[0].mounted = "", false
			wants(want{volume: data})(s)
		}, "a/b"},
	}.run(t, func(s scene) error { return s.checkRepairable(s.staged, []string{s.pod.path}) })
}

func TestNothingIsUnstagedBehindARunningKubelet(t *testing.T) {
	since := func(s scene, age time.Duration) { s.kubelet = Kubelet{PID: 9, started: noon.Add(-age)} }
	sceneCases{
		"stopped":                   {func(scene) {}, ""},
		"staged by its predecessor": {func(s scene) { since(s, time.Minute) }, ""},
		"staged by itself":          {func(s scene) { since(s, 2*time.Hour) }, "restart kubelet"},
		"which says it has let go":  {func(s scene) { since(s, 2*time.Hour); s.cluster.attaches[data.driver] = true }, ""},
		"which says it is in use": {func(s scene) {
			since(s, time.Minute)
			s.cluster.node.Status.VolumesInUse = []string{"kubernetes.io/csi/csi.example^data"}
		}, "restart kubelet"},
	}.run(t, func(s scene) error { return s.checkForgotten(s.staged) })
}

func TestNoStepFollowsALazyUnmountOntoItsFilesystem(t *testing.T) {
	for name, c := range map[string]struct {
		mount mounts.Mount
		want  bool
	}{
		"an NFS volume":             {mounts.Mount{Device: 9, Path: "/k/pod/nfs"}, true},
		"a bind of a CSI volume":    {mounts.Mount{Device: 8, Path: "/k/pod/nfs"}, false},
		"a subPath of a CSI volume": {mounts.Mount{Device: 9, Path: "/k/pod/volume-subpaths/pv/c/0"}, false},
		"a mount in an emptyDir":    {mounts.Mount{Device: 9, Path: "/k/pod/scratch/fuse"}, false},
	} {
		s := newScene()
		s.pod.bare = []string{"/k/pod/nfs", "/k/pod/volume-subpaths/pv/c/0"}
		if got := s.pod.mayDetach(c.mount, s.sites); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyThisNodesClusterIsBelieved(t *testing.T) {
	here := machine{"boot", "machine", "board"}
	says := func(m machine, pid int) func(scene) {
		return func(s scene) { s.cluster.node.Status.NodeInfo, s.kubelet.PID = m, pid }
	}
	sceneCases{
		"this machine":               {says(here, 9), ""},
		"rebooted, with no kubelet":  {says(machine{"earlier", "machine", "board"}, 0), ""},
		"rebooted, and kubelet runs": {says(machine{"earlier", "machine", "board"}, 9), "does not report"},
		"a clone of its disk":        {says(machine{"other", "machine", "other"}, 0), "another machine"},
		"a container on its kernel":  {says(machine{"boot", "other", "board"}, 0), "another machine"},
		"made by hand":               {says(machine{}, 0), "nothing shows"},
		"known by a pod":             {func(s scene) { s.cluster.pods[orphanUID] = "a/b" }, ""},
		"a cluster that it has left": {func(s scene) {
			says(here, 9)(s)
			s.cluster.node.Status.Conditions = []nodeCondition{{"Ready", "Unknown"}}
		}, "does not report"},
	}.run(t, func(s scene) error { return s.checkMembership(s.cluster, here) })
}

func TestWhatAProcessUsesIsLeftAlone(t *testing.T) {
	rootfs := mounts.Mount{ID: 11, Device: 1, Root: "/", Path: "/"}
	holds := func(mount int, device uint64, path string) []mounts.Use {
		return []mounts.Use{{Process: mounts.Process{PID: 7, Command: "db"}, MountID: mount, Place: mounts.Place{Device: device, Path: path}}}
	}
	bind := mounts.Mount{Device: 8, Root: "/sub", Path: "/data"}
	for name, c := range map[string]struct {
		uses []mounts.Use
		// other is mounted in a container, and host beside the kubelet root.
		other, host mounts.Mount
		loop        string
		shared      bool
		pod, staged string
	}{
		"nothing":                    {},
		"a file in its directory":    {uses: holds(1, 1, "/k/pod/etc-hosts"), pod: "db (pid 7)"},
		"a file beside it":           {uses: holds(1, 1, "/k/pod2")},
		"a file of its volume":       {uses: holds(99, 8, "/wal"), pod: "db (pid 7)", staged: "db (pid 7)"},
		"a container's /etc/hosts":   {other: mounts.Mount{Device: 1, Root: "/k/pod/etc-hosts", Path: "/etc/hosts"}, pod: "a part of it"},
		"a container's bind":         {other: bind, pod: "also mounted", staged: "also mounted"},
		"a bind on the host":         {host: bind, staged: "also mounted"},
		"a copy of its mount":        {other: mounts.Mount{Device: 8, Root: "/", Path: "/k/stage/mount"}},
		"a mount that it cannot see": {other: mounts.Mount{Device: 9, Root: "/", Path: "/k/pod/nfs"}, pod: "does not share"},
		"an image in its emptyDir":   {loop: "/k/pod/image", pod: "/dev/loop0"},
		"another pod's use":          {shared: true, other: bind, uses: holds(99, 8, "/wal"), staged: "db (pid 7)"},
		"its own use of that volume": {shared: true, uses: holds(3, 8, "/wal"), pod: "db (pid 7)", staged: "db (pid 7)"},
	} {
		s := newScene()
		c.other.ID, c.other.Parent, c.host.ID, c.host.Parent = 12, 11, 4, 1
		own := slices.Concat(mounts.Table{{ID: 1, Device: 1, Root: "/", Path: "/"}}, s.pod.mounts, s.staged.mounts)
		if c.host.Path != "" {
			own = append(own, c.host)
		}
		if c.shared {
			own = append(own, mounts.Mount{ID: 5, Parent: 1, Device: 8, Root: "/", Path: "/k/live/mount"})
			s.sites = append(s.sites, &site{pod: liveUID, trees: []string{"/k/live"}})
		}
		v := &userScan{usage: &mounts.Usage{Uses: c.uses}, loops: map[string]string{"/dev/loop0": c.loop},
			namespaces: []mounts.Namespace{{Self: true, Mounts: own}, {Mounts: mounts.Table{rootfs, c.other}}}}
		wantReason(t, name+", for the pod", v.user(s.pod, s.sites, nil), c.pod)
		wantReason(t, name+", for the volume", v.user(s.staged, s.sites, []string{s.pod.path}), c.staged)
	}
}
