package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/builtin"
)

// isDir reports a volume that is a directory of its pool, and that nothing limits.
func isDir(v api.Volume) bool {
	return v.Spec.CSI != nil && v.Spec.CSI.Driver == api.ClassDir && v.Spec.CSI.Attributes[builtin.AttrLimited] != "true"
}

// showUnlimited shows the size as unlimited, so that the size which was asked for is not
// mistaken for a limit.
func (o *object) showUnlimited(requested int64) {
	const sizeCell = 1 // in both kinds
	o.cells[sizeCell] = "unlimited"
	if requested > 0 {
		o.details = slices.Insert(o.details, 0, detail{"Requested", size(requested) + ", which is not a limit; class disk enforces a size"})
	}
}

// withLimits returns the kind of claims, with those that have no limit shown so.
func (k kind) withLimits() kind {
	list, watch := k.list, k.watch
	k.list = func(ctx context.Context, c *client.Client, query client.Query) (api.List[object], error) {
		claims, err := list(ctx, c, query)
		if err != nil {
			return claims, err
		}
		return claims, markUnlimited(ctx, c, claims.Items)
	}
	k.watch = func(ctx context.Context, c *client.Client, query client.Query, show func(api.List[object])) error {
		return watch(ctx, c, query, func(claims api.List[object]) {
			_ = markUnlimited(ctx, c, claims.Items) // the watch fails for the same cause
			show(claims)
		})
	}
	return k
}

func markUnlimited(ctx context.Context, c *client.Client, claims []object) error {
	dirs := map[string]bool{}
	// Only the volume tells which driver is behind a class that is not built in.
	if slices.ContainsFunc(claims, hasOwnClass) {
		volumes, err := c.Volumes().List(ctx, client.Query{})
		if err != nil {
			return err
		}
		for _, v := range volumes.Items {
			dirs[v.Name] = isDir(v)
		}
	}
	for i := range claims {
		if claim := claims[i].value.(api.Claim); claim.Status.Class == api.ClassDir || dirs[claim.Status.Volume] {
			claims[i].showUnlimited(cmp.Or(claim.Spec.Size, claim.Status.Size))
		}
	}
	return nil
}

func hasOwnClass(o object) bool {
	status := o.value.(api.Claim).Status
	return status.Volume != "" && status.Class != api.ClassDir && status.Class != api.ClassDisk
}
