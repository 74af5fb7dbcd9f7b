package cli

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/linux/who"
	"github.com/belay-storage/belay/mounts"
)

// withUsers returns the kind with the users of each claim or volume named.
func (k kind) withUsers() kind {
	if !k.hasUsage() {
		return k
	}
	list := k.list
	k.list = func(ctx context.Context, c *client.Client, query client.Query) (api.List[object], error) {
		found, err := list(ctx, c, query)
		if err != nil {
			return found, err
		}
		workloads, err := c.Workloads().List(ctx, client.Query{Namespace: query.Namespace})
		users := usersByClaim(workloads.Items, findBinders(ctx))
		for i := range found.Items {
			o := &found.Items[i]
			claim := o.meta.Ref(api.KindClaim)
			if volume, ok := o.value.(api.Volume); ok && volume.Status.State == api.StateBound {
				claim = volume.Status.Claim
			}
			o.users = slices.Compact(slices.Sorted(slices.Values(users[claim])))
		}
		return found, err
	}
	return k
}

// usersByClaim names a workload only if no container or process is known to have its mount.
func usersByClaim(workloads []api.Workload, binders func(path string) []string) map[api.Ref][]string {
	users := map[api.Ref][]string{}
	for _, w := range workloads {
		for _, volume := range w.Spec.Volumes {
			if volume.Claim == "" {
				continue
			}
			names := []string{w.Ref(api.KindWorkload).String()}
			for _, status := range w.Status.Volumes {
				if status.Name != volume.Name {
					continue
				}
				if bound := binders(status.Path); len(bound) > 0 {
					names = bound
				}
			}
			claim := api.Ref{Kind: api.KindClaim, Namespace: w.Namespace, Name: volume.Claim}
			users[claim] = append(users[claim], names...)
		}
	}
	return users
}

// findBinders returns a function that names the other mount namespaces which have bound
// the mount at a path. A mere copy of this namespace's mount, at the same path, is no bind.
func findBinders(ctx context.Context) func(path string) []string {
	scan, err := mounts.ScanNamespaces(ctx)
	if err != nil {
		return func(string) []string { return nil } // the workloads are named instead
	}
	own := map[string]mounts.Place{}
	for _, m := range scan.Namespaces[0].Mounts {
		own[m.Path] = m.Origin()
	}
	binds := map[uint64][]mounts.Entry{}
	for i := range scan.Namespaces {
		ns := &scan.Namespaces[i]
		for _, m := range ns.Mounts {
			if !ns.Self && own[m.Path] != m.Origin() {
				binds[m.Device] = append(binds[m.Device], mounts.Entry{Namespace: ns, Mount: m})
			}
		}
	}
	return func(path string) (names []string) {
		origin, mounted := own[path]
		for _, bind := range binds[origin.Device] {
			if mounted && origin.Contains(bind.Mount.Origin()) {
				names = append(names, who.Namespace(bind.Namespace).Name())
			}
		}
		return names
	}
}
