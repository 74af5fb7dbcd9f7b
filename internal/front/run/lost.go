package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// writtenClaims returns the claims that one of a workload's binds can write to.
func writtenClaims(w api.Workload, binds []bind) []string {
	var claims []string
	for _, volume := range w.Spec.Volumes {
		writes := func(b bind) bool { return b.Volume == volume.Name && !b.ReadOnly }
		if volume.Claim != "" && slices.ContainsFunc(binds, writes) && !slices.Contains(claims, volume.Claim) {
			claims = append(claims, volume.Claim)
		}
	}
	return claims
}

// claims returns those of the named claims that still exist.
func (j *job) claims(ctx context.Context, c *client.Client, names []string) ([]api.Claim, error) {
	var claims []api.Claim
	for _, name := range names {
		found, err := c.Claims().List(ctx, client.Query{Namespace: j.Namespace, Name: name})
		if err != nil && !isNotFound(err) {
			return nil, err
		}
		claims = append(claims, found.Items...)
	}
	return claims, nil
}

func isNotFound(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == api.CodeNotFound
}

// mayLoseWrites returns those of the named claims whose volumes may be disks.
func (j *job) mayLoseWrites(ctx context.Context, c *client.Client, names []string) ([]string, error) {
	claims, err := j.claims(ctx, c, names)
	var disks []string
	for _, claim := range claims {
		if claim.Status.Class != api.ClassDir {
			disks = append(disks, claim.Name)
		}
	}
	return disks, err
}

// checkPod finds the losses of the Pod's volumes. They stay mounted, so no release flushes them.
func (j *job) checkPod(ctx context.Context, c *client.Client, _ func(api.Progress)) error {
	for _, name := range j.podClaims {
		if err := c.FlushVolume(ctx, j.Namespace, name); err != nil && !isNotFound(err) {
			return err
		}
	}
	return j.findLosses(ctx, c, j.podClaims)
}

// findLosses describes each of the claims that has lost writes since the job began.
// Their volumes must have been flushed or released.
func (j *job) findLosses(ctx context.Context, c *client.Client, names []string) error {
	claims, err := j.claims(ctx, c, names)
	for _, claim := range claims {
		if claim.Status.LostWrites.After(j.began) {
			j.lost[claim.Name] = fmt.Errorf("%s: %s", claim.Ref(api.KindClaim), claim.Status.Reason)
		}
	}
	return err
}
