package cli

import (
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// releasedDisks returns the volumes that may be disks, of the workloads in refs. They
// are given by name, since their claims may be deleted too.
func releasedDisks(ctx context.Context, c *client.Client, refs []api.Ref) ([]string, error) {
	var volumes []string
	for _, ref := range refs {
		if ref.Kind != api.KindWorkload {
			continue
		}
		workloads, err := c.Workloads().List(ctx, queryFor(ref))
		if err != nil && !refused(err, api.CodeNotFound) {
			return nil, err
		}
		for _, w := range workloads.Items {
			disks, err := disksOf(ctx, c, w)
			if err != nil {
				return nil, err
			}
			volumes = append(volumes, disks...)
		}
	}
	slices.Sort(volumes)
	return slices.Compact(volumes), nil
}

func disksOf(ctx context.Context, c *client.Client, w api.Workload) ([]string, error) {
	var volumes []string
	for _, volume := range w.Spec.Volumes {
		if volume.Claim == "" || volume.ReadOnly {
			continue
		}
		claims, err := c.Claims().List(ctx, client.Query{Namespace: w.Namespace, Name: volume.Claim})
		if err != nil && !refused(err, api.CodeNotFound) {
			return nil, err
		}
		for _, claim := range claims.Items {
			if claim.Status.Class != api.ClassDir && claim.Status.Volume != "" {
				volumes = append(volumes, claim.Status.Volume)
			}
		}
	}
	return volumes, nil
}

// sayLost names the volumes that have lost writes, which their release may just have found.
func (a *app) sayLost(ctx context.Context, c *client.Client, names []string) error {
	for _, name := range names {
		volumes, err := c.Volumes().List(ctx, client.Query{Name: name})
		if err != nil && !refused(err, api.CodeNotFound) {
			return err
		}
		for _, volume := range volumes.Items {
			if !volume.Status.LostWrites.IsZero() {
				a.say("%s: %s", volume.Status.Claim, volume.Status.Reason)
			}
		}
	}
	return nil
}
