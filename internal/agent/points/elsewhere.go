package points

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// elsewhere looks in other namespaces for a mount that a driver claims to have made. Its
// result continues the sentence "nothing is mounted at PATH".
func (h *Host) elsewhere(ctx context.Context, point layout.Point) string {
	advice := fmt.Sprintf("run the driver with -v %s:%[1]s:rshared (Kubernetes: mountPropagation: Bidirectional)", h.root)
	unknown := "; if the driver is in a container, its mounts may not reach belay's mount namespace: " + advice
	home, err := h.locate()
	if err != nil {
		return unknown
	}
	namespaces, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return unknown
	}
	path := point.Mount(h.root)
	place := home.placeOf(strings.TrimPrefix(path, h.root+"/"))
	for _, found := range namespaces.MountsOn(place) {
		if !found.Namespace.Self {
			return fmt.Sprintf(" for belay, but it is in %s: the driver's mounts do not propagate to belay's mount namespace; %s", nameOf(found.Namespace), advice)
		}
	}
	for _, ns := range namespaces.Namespaces {
		if ns.Self || !slices.ContainsFunc(ns.Mounts, func(m mounts.Mount) bool { return m.Path == path }) {
			continue
		}
		sees := "does not have belay's root"
		if others := ns.Mounts.Paths(place); len(others) > 0 {
			sees = "has belay's root at " + strings.TrimSuffix(others[0], strings.TrimPrefix(path, h.root))
		}
		return fmt.Sprintf(" for belay: the driver mounted on another directory of that name in %s, which %s; %s", nameOf(&ns), sees, advice)
	}
	return unknown
}

func nameOf(ns *mounts.Namespace) string {
	if len(ns.Processes) == 0 {
		return who.Namespace(ns).String()
	}
	return "the mount namespace of " + who.Namespace(ns).String()
}
