package docker

import (
	"context"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// resize gives a claim that has its volume the size of a repeated create. The size that
// the claim was made with always passes, however far its volume has grown since.
func (p *plugin) resize(ctx context.Context, claim api.Claim, size int64) error {
	if size == 0 || size == claim.Spec.Size || size == claim.Status.Size {
		return nil
	}
	if size < claim.Status.Size {
		asked := api.Claim{Meta: api.Meta{Namespace: claim.Namespace, Name: claim.Name}, Spec: claim.Spec}
		asked.Spec.Size = size
		_, err := p.Client.Apply(ctx, api.Objects{Claims: []api.Claim{asked}}, client.ApplyOptions{DryRun: true})
		return err
	}
	return p.grow(ctx, claim.Name, size)
}

// grow counts a volume as grown if it only awaits its next mount, which a container's
// restart brings.
func (p *plugin) grow(ctx context.Context, name string, size int64) error {
	if _, err := p.Client.ResizeVolume(ctx, api.DefaultNamespace, name, size); err != nil {
		return err
	}
	err := await(ctx, p.Client.WaitGrown, claimRef(name), createTimeout)
	if err == nil {
		return nil
	}
	claim, _ := find(ctx, p.Client.Claims(), name)
	if claim != nil && claim.Status.Growth != nil && claim.Status.Growth.State == api.GrowthDeferred {
		p.Log.Warn(err.Error())
		return nil
	}
	return err
}
