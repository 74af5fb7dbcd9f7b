package who

import (
	"encoding/json"
	"io"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/belay-storage/belay/mounts"
)

// host is where the engines' files are looked for.
type host struct {
	// root leads to the host's files.
	root string
	// sources are the paths, on the host, that the container's mounts are made of.
	sources []string
}

// findName reads the engines' files, and asks no engine, since that may be the one who waits.
func findName(id string, pid int) name {
	// The first process has the host's files also if belay is in a container.
	root := "/proc/1/root"
	table, err := mounts.ReadPID(1)
	if _, denied := os.Readlink(root); err != nil || denied != nil {
		root = "/"
		table, _ = mounts.Read() // without it, the engines' usual directories are tried
	}
	inside, _ := mounts.ReadPID(pid)
	return host{root, sourcesOf(inside, table, id)}.find(id)
}

// sourcesOf returns the paths of a container's root filesystem, and of the files that are
// bound in from a directory named for it. They show where its engine keeps its data.
func sourcesOf(inside, hosts mounts.Table, id string) []string {
	var sources []string
	for _, m := range inside {
		if m.Path != "/" && !strings.Contains(m.Root, id) {
			continue
		}
		if upper, ok := m.Option("upperdir"); ok && m.Root == "/" {
			sources = append(sources, upper)
		} else {
			sources = append(sources, hosts.Paths(m.Origin())...)
		}
	}
	return sources
}

// plausible keeps what a file says from garbling a message.
var plausible = regexp.MustCompile(`^[\w.-]{1,253}$`).MatchString

func (h host) find(id string) name {
	if found := h.kubernetes(id); found.container != "" {
		return found
	}
	for _, engine := range []func(id string) string{h.docker, h.podman, h.nerdctl} {
		if container := engine(id); plausible(container) {
			return name{container: container}
		}
	}
	return name{}
}

var logName = regexp.MustCompile(`^([a-z0-9.-]+)_([a-z0-9-]+)_([a-z0-9-]+)-([0-9a-f]{64})\.log$`)

// kubernetes goes by the links that the kubelet makes to logs, whatever its runtime.
func (h host) kubernetes(id string) name {
	entries, _ := os.ReadDir(path.Join(h.root, "/var/log/containers"))
	for _, entry := range entries {
		if match := logName.FindStringSubmatch(entry.Name()); match != nil && match[4] == id {
			return name{container: match[3], pod: match[2] + "/" + match[1]}
		}
	}
	return name{}
}

func (h host) docker(id string) string {
	dir := "/containers/" + id + "/"
	for _, source := range h.sources {
		if data, _, ok := strings.Cut(source, dir); ok {
			if config, ok := read[struct{ Name string }](h, data+dir+"config.v2.json"); ok {
				return strings.TrimPrefix(config.Name, "/")
			}
		}
	}
	return ""
}

// layerPath splits the path of a root filesystem into Podman's storage and its driver.
var layerPath = regexp.MustCompile(`^(.*)/(overlay|vfs|btrfs|zfs)/`)

func (h host) podman(id string) string {
	type container struct {
		ID    string
		Names []string
	}
	lists := []string{"/var/lib/containers/storage/overlay-containers/"}
	for _, source := range h.sources {
		if match := layerPath.FindStringSubmatch(source); match != nil {
			lists = append(lists, match[1]+"/"+match[2]+"-containers/")
		}
	}
	for _, dir := range lists {
		for _, file := range []string{"containers.json", "volatile-containers.json"} {
			all, _ := read[[]container](h, dir+file)
			for _, c := range all {
				if c.ID == id && len(c.Names) > 0 {
					return c.Names[0]
				}
			}
		}
	}
	return ""
}

// nerdctl reads the bundle of a containerd task, in whichever of its namespaces that is.
func (h host) nerdctl(id string) string {
	const tasks = "/run/containerd/io.containerd.runtime.v2.task"
	namespaces, _ := os.ReadDir(path.Join(h.root, tasks))
	for _, namespace := range namespaces {
		if spec, ok := read[struct{ Annotations map[string]string }](h, path.Join(tasks, namespace.Name(), id, "config.json")); ok {
			return spec.Annotations["nerdctl/name"]
		}
	}
	return ""
}

// sizeLimit is far more than an engine's file needs.
const sizeLimit = 16 << 20

// read decodes a JSON file of the host. A rootless engine's user can put anything at its
// path, so it opens only a regular file.
func read[T any](h host, file string) (value T, ok bool) {
	file = path.Join(h.root, file)
	if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
		return value, false
	}
	opened, err := os.Open(file)
	if err != nil {
		return value, false
	}
	defer opened.Close()
	err = json.NewDecoder(io.LimitReader(opened, sizeLimit)).Decode(&value)
	return value, err == nil
}
