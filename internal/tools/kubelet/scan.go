package kubelet

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

const (
	metadataName = "vol_data.json"
	csiPlugin    = "kubernetes.io~csi"
	emptyDir     = "kubernetes.io~empty-dir"
	devicesName  = "volumeDevices"
)

var (
	// scratchPlugins make volumes whose files die with the pod.
	scratchPlugins = []string{emptyDir, "kubernetes.io~secret", "kubernetes.io~configmap", "kubernetes.io~projected",
		"kubernetes.io~downward-api", "kubernetes.io~git-repo"}
	// bookkeeping is what else kubelet keeps in a pod's directory.
	bookkeeping = []string{"containers", "plugins", "etc-hosts", "userns"}
)

// volumeData is vol_data.json. A staged volume has only the first two fields.
type volumeData struct {
	Driver     string `json:"driverName"`
	Handle     string `json:"volumeHandle"`
	PV         string `json:"specVolID,omitempty"`
	Node       string `json:"nodeName,omitempty"`
	Attachment string `json:"attachmentID,omitempty"`
	Mode       string `json:"volumeLifecycleMode,omitempty"`
}

// scanner rebuilds the sites from the layout of a kubelet root.
type scanner struct {
	*disk
	sites []*site
	pods  map[string]*site
	// err is a failure that may have hidden a whole site.
	err error
}

// scan returns the pods' sites, and then the staged volumes'.
func scan(root string) ([]*site, error) {
	d, err := openDisk(root)
	if err != nil {
		return nil, err
	}
	defer d.close()
	sc := &scanner{disk: d, pods: map[string]*site{}}
	for _, dir := range sc.entries(nil, root+"/pods") {
		sc.scanPod(dir)
	}
	csi := root + "/plugins/kubernetes.io/csi"
	sc.scanBlock(csi + "/" + devicesName)
	for _, driver := range sc.entries(nil, csi) {
		if filepath.Base(driver) != devicesName {
			for _, dir := range sc.entries(nil, driver) {
				sc.scanStaging(dir)
			}
		}
	}
	for _, dir := range sc.entries(nil, root+"/plugins/kubernetes.io~local-volume/"+devicesName) {
		sc.scanPins(nil, dir)
	}
	table, err := mounts.Read()
	err = cmp.Or(sc.err, err)
	if err != nil {
		return nil, err
	}
	sc.addMounts(table.Under(root))
	slices.SortStableFunc(sc.sites, func(a, b *site) int { return cmp.Compare(min(len(b.pod), 1), min(len(a.pod), 1)) })
	return sc.sites, nil
}

func (sc *scanner) fail(s *site, err error) {
	if s == nil {
		sc.err = cmp.Or(sc.err, err)
	} else {
		s.unreadable = cmp.Or(s.unreadable, err)
	}
}

// note counts a path towards the age of a site, and says whether it is there.
func (sc *scanner) note(s *site, path string) (fileInfo, bool) {
	info, err := sc.stat(path)
	switch {
	case err == nil:
		s.changed = later(s.changed, info.changed)
		if s.born.IsZero() || info.born.Before(s.born) {
			s.born = info.born
		}
	case !isNoDirectory(err):
		sc.fail(s, err)
	}
	return info, err == nil || isMounted(err)
}

// entries lists a directory of a site, or given none a directory of sites.
func (sc *scanner) entries(s *site, dir string) []string {
	if s != nil {
		info, _ := sc.note(s, dir)
		if info.kind == unix.S_IFREG {
			sc.expectBare(s, dir)
		}
	}
	paths, err := sc.list(dir)
	sc.fail(s, err)
	return paths
}

func (sc *scanner) expectBare(s *site, path string) {
	_, exists := sc.note(s, path)
	if !exists {
		return
	}
	s.bare = append(s.bare, path)
	found, err := sc.holdsData(path)
	sc.fail(s, err)
	if found {
		s.strays = append(s.strays, path)
	}
}

func (sc *scanner) podSite(uid string) *site {
	if sc.pods[uid] == nil {
		sc.pods[uid] = &site{pod: uid, path: sc.root + "/pods/" + uid}
		sc.sites = append(sc.sites, sc.pods[uid])
	}
	return sc.pods[uid]
}

func (sc *scanner) scanPod(dir string) {
	if info, err := sc.stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && info.kind != unix.S_IFDIR {
		return
	}
	s := sc.podSite(filepath.Base(dir))
	s.trees = []string{dir}
	for _, entry := range sc.entries(s, dir) {
		switch name := filepath.Base(entry); {
		case name == "volumes":
			for _, plugin := range sc.entries(s, entry) {
				for _, volume := range sc.entries(s, plugin) {
					sc.scanVolume(s, filepath.Base(plugin), volume)
				}
			}
		case name == "volume-subpaths":
			sc.expectBareBelow(s, entry, 3) // VOLUME/CONTAINER/INDEX
		case name == devicesName:
			sc.expectBareBelow(s, entry, 2) // PLUGIN/VOLUME
		case slices.Contains(bookkeeping, name):
			sc.note(s, entry)
		default:
			sc.expectBare(s, entry)
		}
	}
}

func (sc *scanner) expectBareBelow(s *site, path string, depth int) {
	if depth == 0 {
		sc.expectBare(s, path)
		return
	}
	for _, entry := range sc.entries(s, path) {
		sc.expectBareBelow(s, entry, depth-1)
	}
}

func (sc *scanner) scanVolume(s *site, plugin, dir string) {
	switch {
	case slices.Contains(scratchPlugins, plugin):
		sc.note(s, dir)
		s.scratch = append(s.scratch, dir)
	case plugin == csiPlugin:
		sc.expectOnlyMetadata(s, dir)
		sc.addPoint(s, point{path: dir + "/mount", pv: filepath.Base(dir), metadata: dir + "/" + metadataName})
	default:
		sc.expectBare(s, dir)
	}
}

func (sc *scanner) expectOnlyMetadata(s *site, dir string) {
	for _, entry := range sc.entries(s, dir) {
		if info, _ := sc.stat(entry); filepath.Base(entry) != metadataName || info.kind != unix.S_IFREG {
			sc.expectBare(s, entry)
		}
	}
}

func (sc *scanner) addPoint(s *site, p point) {
	s.points = append(s.points, &p)
	info, exists := sc.note(s, p.metadata)
	var text []byte
	if info.kind == unix.S_IFREG {
		var err error
		text, err = sc.read(p.metadata)
		if !errors.Is(err, fs.ErrNotExist) {
			sc.fail(s, err)
		}
	}
	var data volumeData
	switch {
	case !exists:
		p.damage = "is missing"
	case len(text) == 0:
		p.damage = "is empty"
	case json.Unmarshal(text, &data) != nil || data.Driver == "" || data.Handle == "":
		p.damage = "names no driver and handle"
	case p.hash != "" && !p.is(volume{data.Driver, data.Handle}), p.pv != "" && data.PV != "" && data.PV != p.pv:
		p.damage = "is that of another volume"
	default:
		p.volume, p.node, p.written = volume{data.Driver, data.Handle}, data.Node, info.changed
		p.inline = data.Mode == "Ephemeral"
	}
}

func (sc *scanner) scanStaging(dir string) {
	p := point{path: dir + "/globalmount", metadata: dir + "/" + metadataName}
	switch parent, name := filepath.Base(filepath.Dir(dir)), filepath.Base(dir); {
	case parent == "pv": // the layout before Kubernetes 1.24
		p.pv = name
	case len(name) == len(digest("")) && strings.Trim(name, "0123456789abcdef") == "":
		p.driver, p.hash = parent, name
	default:
		return
	}
	s := &site{path: p.path, trees: []string{dir}}
	sc.expectOnlyMetadata(s, dir)
	sc.addPoint(s, p)
	sc.sites = append(sc.sites, s)
}

// scanBlock reads the raw block volumes, whose targets lie outside their pods'
// directories, and outlast them.
func (sc *scanner) scanBlock(top string) {
	var names []string
	for _, dir := range slices.Concat(sc.entries(nil, top), sc.entries(nil, top+"/publish"), sc.entries(nil, top+"/staging")) {
		if dir != top+"/publish" && dir != top+"/staging" {
			names = append(names, filepath.Base(dir))
		}
	}
	slices.Sort(names)
	for _, pv := range slices.Compact(names) {
		dir, targets := top+"/"+pv, top+"/publish/"+pv
		p := point{path: top + "/staging/" + pv, pv: pv, block: true, metadata: dir + "/data/" + metadataName}
		s := &site{path: p.path, trees: []string{p.path, targets, dir}}
		sc.sites = append(sc.sites, s)
		sc.expectBare(s, p.path)
		sc.addPoint(s, p)
		var users []*site
		for _, entry := range sc.entries(s, dir) {
			switch filepath.Base(entry) {
			case "data":
				sc.expectOnlyMetadata(s, entry)
			case "dev":
				users = sc.scanPins(s, entry)
			default:
				sc.expectBare(s, entry)
			}
		}
		for _, target := range sc.entries(s, targets) {
			pod := sc.claim(s, target)
			if pod != nil && !slices.Contains(users, pod) {
				users = append(users, pod)
			}
		}
		for _, pod := range users {
			p.path = targets + "/" + pod.pod
			sc.addPoint(pod, p)
		}
	}
}

func (sc *scanner) scanPins(staged *site, dir string) (users []*site) {
	for _, pin := range sc.entries(staged, dir) {
		pod := sc.claim(staged, pin)
		if pod != nil {
			pod.pins, users = append(pod.pins, pin), append(users, pod)
		}
	}
	return users
}

// claim gives a path to the pod that it is named for, or else to staged.
func (sc *scanner) claim(staged *site, path string) *site {
	uid := filepath.Base(path)
	if !apiUID.MatchString(uid) && sc.pods[uid] == nil {
		if staged != nil {
			sc.expectBare(staged, path)
		}
		return nil
	}
	pod := sc.podSite(uid)
	pod.trees = slices.Insert(pod.trees, 0, path)
	sc.expectBare(pod, path)
	return pod
}

// addMounts gives each mount to the site with the nearest tree above it.
func (sc *scanner) addMounts(table mounts.Table) {
	owners := map[string]*site{}
	for _, s := range sc.sites {
		for _, tree := range s.trees {
			owners[tree] = s
		}
	}
	for _, m := range table {
		dir := m.Path
		for owners[dir] == nil && dir != "/" {
			dir = filepath.Dir(dir)
		}
		if s := owners[dir]; s != nil {
			s.mounts = append(s.mounts, m)
			for _, p := range s.points {
				p.mounted = p.mounted || fspath.Contains(p.path, m.Path)
			}
			// A driver that mounts below the path may keep files of its own beside that.
			s.strays = slices.DeleteFunc(s.strays, func(stray string) bool { return fspath.Contains(stray, m.Path) })
		}
	}
}
