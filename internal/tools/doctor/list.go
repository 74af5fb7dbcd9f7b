package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

// ListOptions says which mounts to list.
type ListOptions struct {
	// Path is absolute. The list has the mount that holds it, and all beneath it.
	Path string
	// PID is the process whose table and Path they are, or 0 for the caller's.
	PID int
}

// Item is one mount of a list.
type Item struct {
	ID     int `json:"id"`
	Parent int `json:"parent"`
	// Depth counts the listed mounts above it.
	Depth    int    `json:"depth"`
	Path     string `json:"path"`
	Source   string `json:"source"`
	Root     string `json:"root"`
	Type     string `json:"type"`
	Device   string `json:"device"`
	Options  string `json:"options"`
	ReadOnly bool   `json:"readOnly"`
	// Propagation is private, unbindable, shared, slave or shared,slave.
	Propagation string `json:"propagation"`
	PeerGroup   int    `json:"peerGroup,omitempty"`
	Master      int    `json:"master,omitempty"`
	// Hidden is set if another mount covers it, and Deleted if Root was unlinked.
	Hidden  bool  `json:"hidden,omitempty"`
	Deleted bool  `json:"deleted,omitempty"`
	Owner   Owner `json:"owner,omitzero"`
}

func list(options ListOptions) ([]Item, error) {
	table, err := mounts.Read()
	top := "/"
	if options.PID != 0 {
		table, err = readPID(options.PID)
		top = fmt.Sprintf("/proc/%d/root", options.PID)
	}
	if err != nil {
		return nil, err
	}
	v, path := indexMounts(&mounts.Namespace{Mounts: table}), options.Path
	if options.PID == 0 {
		path, err = resolve(v, path)
		if err != nil {
			return nil, err
		}
	}
	holder := v.holding(path)
	listed := func(m *mounts.Mount) bool { return m != nil && (m == holder || fspath.Contains(path, m.Path)) }
	children := map[*mounts.Mount][]*mounts.Mount{}
	for m := range v.all() {
		if parent := v.parent(m); listed(m) && listed(parent) {
			children[parent] = append(children[parent], m)
		} else if listed(m) {
			children[nil] = append(children[nil], m)
		}
	}
	var items []Item
	var add func(parent *mounts.Mount, depth int)
	ownerOf := owners(v, top)
	add = func(parent *mounts.Mount, depth int) {
		slices.SortStableFunc(children[parent], func(a, b *mounts.Mount) int { return strings.Compare(a.Path, b.Path) })
		for _, m := range children[parent] {
			items = append(items, Item{
				ID: m.ID, Parent: m.Parent, Depth: depth, Path: m.Path, Source: m.Source, Root: m.Root, Type: m.Type,
				Device: fmt.Sprintf("%d:%d", unix.Major(m.Device), unix.Minor(m.Device)), Options: m.Options, ReadOnly: m.ReadOnly(),
				Propagation: propagation(m), PeerGroup: m.Shared, Master: m.Master,
				Hidden: !v.visible(m), Deleted: m.Deleted, Owner: ownerOf(m),
			})
			add(m, depth+1)
		}
	}
	add(nil, 0)
	return items, nil
}

// owners returns a function that finds the owners of a namespace's mounts. Its
// files are beneath top.
func owners(v *mountIndex, top string) func(*mounts.Mount) Owner {
	configured := map[string]Owner{}
	list, _ := bounded("configuration", answerTimeout, func() ([]hostconf.Mount, error) { return hostconf.Read(top) })
	for _, m := range list {
		configured[m.Point] = (Owner{Kind: "systemd", Name: m.Unit})
		if m.Unit == "" {
			configured[m.Point] = Owner{Kind: "fstab"}
		}
	}
	pods, _ := bounded("pod names", answerTimeout, func() (map[string]string, error) { return podNames(), nil })
	return func(m *mounts.Mount) Owner {
		if root, point, ok := belayPoint(m.Path); ok && v.visible(m) {
			owner, _ := bounded("root "+root, answerTimeout, func() (Owner, error) { return markedOwner(filepath.Join(top, point.Marker(root))), nil })
			return cmp.Or(owner, Owner{Kind: "belay"})
		}
		owner := cmp.Or(configured[m.Path], pathOwner(m.Path))
		if owner.Kind == "kubelet" && owner.Volume != "" {
			owner.Name = "pod " + cmp.Or(pods[owner.Name], owner.Name)
		}
		return owner
	}
}

func propagation(m *mounts.Mount) string {
	switch {
	case m.Unbindable:
		return "unbindable"
	case m.Shared != 0 && m.Master != 0:
		return "shared,slave"
	case m.Shared != 0:
		return "shared"
	case m.Master != 0:
		return "slave"
	default:
		return "private"
	}
}

// resolve follows a path's symlinks. It takes the path as it is written where a
// filesystem on the way does not work, and fails only if there is no such path.
func resolve(v *mountIndex, path string) (string, error) {
	path = filepath.Clean(path)
	if m := v.holding(path); m != nil && m.Path == path {
		return path, nil
	}
	resolved, err := bounded("resolve "+path, answerTimeout, func() (string, error) {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", err
		}
		defer unix.Close(fd)
		return os.Readlink(byDescriptor(fd))
	})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return path, fmt.Errorf("%s: %w; check the path", path, err)
	case err != nil:
		return path, nil
	default:
		return resolved, nil
	}
}

func byDescriptor(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
