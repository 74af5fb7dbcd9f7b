package dockerplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// remove deletes the claim, and so leaves its data to the reclaim policy. It
// refuses one that is in use, which would otherwise go unnoticed when that ends.
func (p *plugin) remove(_ context.Context, r request) (answer, error) {
	ctx, cancel := context.WithTimeout(p.ctx, longCall)
	defer cancel()
	return answer{}, silence(p.turns.take(ctx, r.Name, func() error {
		if p.leases.promised(r.Name) {
			return errors.New("it was just mounted for a container; stop that, or try again once its start has failed")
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
	p.linger(claimRef(name))
	return nil
}
