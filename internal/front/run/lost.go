package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// findLosses describes each of the job's claims that has lost writes since the
// job began. Releasing a volume is what finds that out.
func (j *job) findLosses(ctx context.Context, c *client.Client) error {
	var losses []error
	var seen []string
	for _, mount := range j.Volumes {
		if mount.ReadOnly || slices.Contains(seen, mount.Volume) {
			continue
		}
		seen = append(seen, mount.Volume)
		claims, err := c.Claims().List(ctx, client.Query{Namespace: j.Namespace, Name: mount.Volume})
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotFound {
			continue
		}
		if err != nil {
			return err
		}
		for _, claim := range claims.Items {
			if claim.Status.LostWrites.After(j.began) {
				losses = append(losses, fmt.Errorf("%s: %s", claim.Ref(api.KindClaim), claim.Status.Reason))
			}
		}
	}
	j.lost = errors.Join(losses...)
	return nil
}
