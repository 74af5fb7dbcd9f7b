package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/fullness"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/daemon/connect"
	"github.com/belay-storage/belay/internal/tools/finding"
)

// The shares of its bytes or inodes at which a volume or pool is a warning, and an error.
const (
	nearlyFull = 0.9
	full       = 0.99
)

// checkSpace finds the root's volumes and pools that are nearly full, and the volumes
// whose drivers report a trouble.
func checkSpace(ctx context.Context, e *exam) {
	root, err := resolve(e.own, e.Root)
	if e.Root == "" || err != nil || !e.touches(root) {
		return
	}
	identity := filepath.Join(root, layout.Identity)
	if _, err := bounded("find "+identity, answerTimeout, func() (fs.FileInfo, error) { return os.Lstat(identity) }); errors.Is(err, fs.ErrNotExist) {
		return
	}
	_, err = bounded("space "+root, 4*answerTimeout, func() (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 3*answerTimeout)
		defer cancel()
		var pools api.List[api.Pool]
		var claims api.List[api.Claim]
		err := connect.Read(ctx, root, func(ctx context.Context, c *client.Client) (err error) {
			pools, err = c.Pools(ctx)
			if err == nil {
				claims, err = c.Claims().List(ctx, client.Query{Usage: true})
			}
			return err
		})
		for _, pool := range pools.Items {
			e.checkPool(pool)
		}
		for _, claim := range claims.Items {
			e.checkClaim(root, claim)
		}
		return true, err
	})
	if err != nil {
		e.skip("how full the volumes of %s are was not checked: %v", root, err)
	}
}

func severityOf(f fullness.Fullness) finding.Severity {
	if f.Share >= full {
		return finding.Error
	}
	return finding.Warning
}

// checkPool passes a pool that holds only reserved volumes, since those have all their room.
func (e *exam) checkPool(pool api.Pool) {
	f, _ := fullness.OfPool(pool)
	if f.Share < nearlyFull || pool.Unreserved == 0 {
		return
	}
	e.report(finding.Finding{
		Code: "pool-nearly-full", Severity: severityOf(f), Path: pool.Path,
		Message: fmt.Sprintf("this pool of node %s has used %s and has %s free; once it is full, writes fail in %s with no reserve",
			pool.Node, f, bytesize.Format(pool.Free), plural(pool.Unreserved, "volume")),
		Fix: "`belay df` and `belay get volumes` show what takes the room; delete files, run `belay volume destroy NAME`, or enlarge the pool's filesystem",
	})
}

func (e *exam) checkClaim(root string, claim api.Claim) {
	usage := claim.Status.Usage
	if usage == nil {
		return
	}
	ref, path := claim.Ref(api.KindClaim), cmp.Or(usage.Image, usage.Directory, root)
	if health := usage.Health; health != nil && health.State != api.HealthNormal {
		severity := finding.Warning
		if health.State == api.HealthInaccessible || health.State == api.HealthDataLoss {
			severity = finding.Error
		}
		e.report(finding.Finding{
			Code: "volume-unhealthy", Severity: severity, Path: path,
			Message: fmt.Sprintf("%s: its driver reports it as %s: %s", ref, health.State, cmp.Or(health.Reason, "it gives no reason")),
			Fix:     "see the driver's log and its storage system; `belay describe volume " + claim.Status.Volume + "` gives the volume's handle there",
		})
	}
	f, _ := fullness.Of(*usage)
	if f.Share < nearlyFull || slices.Equal(claim.Spec.AccessModes, []api.AccessMode{api.ReadOnlyMany}) {
		return
	}
	found := finding.Finding{
		Code: "volume-nearly-full", Severity: severityOf(f), Path: path,
		Message: fmt.Sprintf("%s has used %s, and has %s left", ref, f, bytesize.Format(*usage.Available)),
		Fix:     "delete files in it, or enlarge the filesystem that it is on",
	}
	if claim.Status.Class != "" && claim.Status.Size > 0 {
		step := bytesize.Format(max(claim.Status.Size/2>>20, 1) << 20)
		found.Fix = "delete files in it, or grow it: `" + model.VolumeCommand("resize", claim.Name, claim.Namespace) + " +" + step + "`"
	}
	if growth := claim.Status.Growth; growth != nil && growth.Reason != "" {
		found.Message += "; " + growth.Reason
	}
	e.report(found)
}
