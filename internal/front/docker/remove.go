package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// remove deletes the claim. It refuses one that is in use, which would otherwise
// go unnoticed when that ends.
func (p *plugin) remove(_ context.Context, r request) (answer, error) {
	ctx, cancel := context.WithTimeout(p.ctx, longCall)
	defer cancel()
	return answer{}, explainTimeout(p.turns.take(ctx, r.Name, func() error {
		if p.leases.has(r.Name, mounting, promised) {
			return errors.New("it is mounted for a caller that has not unmounted it; " + p.ifUnmountWasLost(r.Name))
		}
		if err := p.checkNothingIsDestroyed(ctx, r); err != nil {
			return err
		}
		if err := p.checkNoOtherWorkload(ctx, r.Name); err != nil {
			return err
		}
		if err := p.release(ctx, r.Name); err != nil {
			return err
		}
		return p.deleteClaim(ctx, r.Name)
	}))
}

// checkNothingIsDestroyed lets a reclaim policy of Delete take effect only if the user
// asked for this volume to go. Docker prunes no plugin's volumes, so its Remove is such a
// request, for a volume that was made through this plugin. Podman sends the same Remove
// for a prune as for rm.
func (p *plugin) checkNothingIsDestroyed(ctx context.Context, r request) error {
	claim, err := find(ctx, p.Client.Claims(), r.Name)
	if err != nil || claim == nil || claim.Status.Volume == "" || !claim.Deleted.IsZero() {
		return err
	}
	volumes, err := p.Client.Volumes().List(ctx, client.Query{Name: claim.Status.Volume})
	if refused(err, api.CodeNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	var why string
	switch volume := volumes.Items[0]; {
	case volume.Spec.Reclaim != api.Delete:
		return nil
	case !r.caller.docker:
		why = "this request may come from a prune"
	case !p.catalog.made(*claim) || volume.Created.Before(claim.Created):
		why = "Docker is not known to have made it"
	default:
		return nil
	}
	return fmt.Errorf("it is kept, because its reclaim policy Delete would destroy its data and %s; "+
		"to delete it with its data, run `belay delete claim %s`", why, r.Name)
}

func (p *plugin) checkNoOtherWorkload(ctx context.Context, name string) error {
	workloads, err := p.Client.Workloads().List(ctx, client.Query{Namespace: api.DefaultNamespace})
	for _, w := range workloads.Items {
		uses := slices.ContainsFunc(w.Spec.Volumes, func(v api.WorkloadVolume) bool { return v.Claim == name })
		if uses && w.Deleted.IsZero() && w.Name != p.workload(name).Name {
			return fmt.Errorf("it is in use by workload %s on node %s; end that first", w.Name, w.Spec.Node)
		}
	}
	return err
}

func (p *plugin) deleteClaim(ctx context.Context, name string) error {
	if _, err := p.Client.Delete(ctx, claimRef(name)); err != nil {
		return err
	}
	p.catalog.set(name, "")
	p.point(name).forget()
	p.waitBriefly(claimRef(name))
	return nil
}
