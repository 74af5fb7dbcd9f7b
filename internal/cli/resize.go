package cli

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/manifest"
)

func (a *app) resizeCommand() *cobra.Command {
	r := request{await: (*client.Client).WaitReady}
	cmd := &cobra.Command{
		Use:   "resize NAME SIZE",
		Short: "Grow a claim's volume, also while it is in use",
		Long: `Grow a claim's volume, also while it is in use.

SIZE is the new size, or with + how much to add. A volume cannot shrink. If there is too little
room, nothing changes. The claim's manifest can stay as it is.

Some volumes grow only when they are next mounted. The exit status is then 1, and the message says
which workloads to restart.`,
		Example: `  belay volume resize db 20Gi
  belay volume resize db +5Gi`,
		SuggestFor: []string{"grow", "expand", "extend"},
		Args:       takes(2, 2, "a NAME and a SIZE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ref := a.ref(api.KindClaim, args[0])
			if err := checkRef(ref); err != nil {
				return err
			}
			size, err := manifest.ParseClaimSize(args[1])
			if err != nil {
				return usagef("%v", err)
			}
			relative := strings.HasPrefix(args[1], "+")
			r.store = func(ctx context.Context, c *client.Client, _ bool) ([]api.Change, error) {
				// The sum is made once, so that a request which is sent again adds nothing more.
				if relative {
					sum, err := addToSize(ctx, c, ref, size)
					if err != nil {
						return nil, err
					}
					size, relative = sum, false
				}
				return c.ResizeVolume(ctx, ref.Namespace, ref.Name, size)
			}
			r.conclude = func(changes []api.Change) error { return a.printResize(changes[0], r.wait) }
			return a.submit(cmd.Context(), r)
		},
	}
	r.addFlags(cmd, "the volume has grown")
	return cmd
}

func (a *app) printResize(change api.Change, awaited bool) error {
	from, to := bytesize.Apart(change.GrowsFrom, change.GrowsTo)
	switch {
	case change.GrowsTo <= change.GrowsFrom:
		return a.line("%s %s: it has %s", change.Ref, change.Action, bytesize.Format(change.GrowsFrom))
	case awaited:
		return a.line("%s grew from %s to %s", change.Ref, from, to)
	default:
		return a.line("%s is to grow from %s to %s", change.Ref, from, to)
	}
}

// addToSize returns the size of a claim's volume plus more. It leaves a missing claim for
// the resize to report.
func addToSize(ctx context.Context, c *client.Client, claim api.Ref, more int64) (int64, error) {
	claims, err := c.Claims().List(ctx, queryFor(claim))
	if err != nil || len(claims.Items) == 0 {
		return more, err
	}
	size := claims.Items[0].Status.Size
	if more > math.MaxInt64-size {
		return 0, fmt.Errorf("%s would be too large; a size must be less than 8Ei", claim)
	}
	return size + more, nil
}

// awaitGrowth waits for the volumes that a request has asked to grow.
func awaitGrowth(ctx context.Context, c *client.Client, changes []api.Change, report func(api.Progress)) error {
	var claims []api.Ref
	for _, change := range changes {
		if change.GrowsTo > 0 {
			claims = append(claims, change.Ref)
		}
	}
	if len(claims) == 0 {
		return nil
	}
	return c.WaitGrown(ctx, claims, report)
}
