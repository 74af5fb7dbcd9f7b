package doctor

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

// Owner is who made a mount, as far as its path and the files beside it say.
type Owner struct {
	// Kind is belay, kubelet, docker, podman, containerd, snap, systemd or fstab.
	Kind string `json:"kind"`
	// Name is a workload, pod, container or unit.
	Name   string `json:"name,omitempty"`
	Volume string `json:"volume,omitempty"`
}

func (o Owner) String() string {
	text := strings.TrimSpace(o.Kind + " " + o.Name)
	if o.Volume != "" {
		text += ", volume " + o.Volume
	}
	return text
}

// runtimePaths gives the owner of all that is beneath a directory of that
// name. The next component, after the noun, is the owner's name.
var runtimePaths = []struct{ dir, kind, noun string }{
	{"/docker/containers/", "docker", "container"},
	{"/docker/overlay2/", "docker", "layer"},
	{"/docker/rootfs/overlayfs/", "docker", "container"},
	{"/docker/zfs/graph/", "docker", "layer"},
	{"/docker/plugins/", "docker", "plugin"},
	{"/run/docker/", "docker", ""},
	{"/containers/storage/", "podman", ""},
	{"/run/containers/", "podman", ""},
	{"/io.containerd.", "containerd", ""},
	{"/run/snapd/", "snap", ""},
	{"/run/credentials/", "systemd", "credentials of"},
	{"/run/user/", "systemd", "session of user"},
	{"/run/systemd/", "systemd", ""},
}

func runtimeOwner(path string) Owner {
	for _, runtime := range runtimePaths {
		if _, rest, ok := strings.Cut(path, runtime.dir); ok {
			if runtime.noun == "" {
				return Owner{Kind: runtime.kind}
			}
			name, _, _ := strings.Cut(rest, "/")
			return Owner{Kind: runtime.kind, Name: runtime.noun + " " + shortID(name)}
		}
	}
	return Owner{}
}

func shortID(name string) string {
	if len(name) == 64 {
		return name[:12]
	}
	return name
}

var (
	podPath     = regexp.MustCompile(`/pods/([^/]+)/(?:volumes/[^/]+|volume-subpaths)/([^/]+)`)
	stagingPath = regexp.MustCompile(`/plugins/kubernetes\.io/(?:csi/)?([^/]+)/`)
)

// pathOwner goes by the path alone, and so names no workload.
func pathOwner(path string) Owner {
	if _, _, ok := belayPoint(path); ok {
		return Owner{Kind: "belay"}
	}
	if match := podPath.FindStringSubmatch(path); match != nil {
		return Owner{Kind: "kubelet", Name: match[1], Volume: match[2]}
	}
	if match := stagingPath.FindStringSubmatch(path); match != nil {
		return Owner{Kind: "kubelet", Name: "staging for " + match[1]}
	}
	if _, rest, ok := strings.Cut(path, "/docker/volumes/"); ok {
		name, _, _ := strings.Cut(rest, "/")
		return Owner{Kind: "docker", Volume: name}
	}
	if strings.HasPrefix(path, "/snap/") {
		return Owner{Kind: "snap"}
	}
	return runtimeOwner(path)
}

// belayPoint finds the root and the point in a path that is named like one of belay's.
func belayPoint(path string) (root string, point layout.Point, ok bool) {
	for _, parent := range []string{layout.Workloads, layout.Staging} {
		if i := strings.LastIndex(path, "/"+parent+"/"); i > 0 {
			if point, ok := layout.ParsePoint(path[i+1:]); ok {
				return path[:i], point, true
			}
		}
	}
	return "", layout.Point{}, false
}

// markedOwner reads the marker beside a belay mount, which needs root.
func markedOwner(file string) Owner {
	var marker struct {
		Source  model.Source `json:"source"`
		Targets []struct {
			Workload api.Ref   `json:"workload"`
			Use      model.Use `json:"use"`
		} `json:"targets"`
	}
	data, _ := os.ReadFile(file)
	switch {
	case json.Unmarshal(data, &marker) != nil:
		return Owner{Kind: "belay"}
	case len(marker.Targets) == 0:
		return Owner{Kind: "belay", Name: "staging for " + marker.Source.Driver, Volume: marker.Source.Name}
	default:
		target := marker.Targets[0]
		return Owner{Kind: "belay", Name: "workload " + target.Workload.Namespace + "/" + target.Workload.Name, Volume: target.Use.Name}
	}
}

// podNames maps a pod's UID to its name, by the directories of the kubelet's logs.
func podNames() map[string]string {
	names := map[string]string{}
	entries, _ := os.ReadDir("/var/log/pods")
	for _, entry := range entries {
		if parts := strings.Split(entry.Name(), "_"); len(parts) == 3 {
			names[parts[2]] = parts[0] + "/" + parts[1]
		}
	}
	return names
}
