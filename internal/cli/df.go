package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/core/fullness"
)

func (a *app) dfCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "df",
		Short: "Show how full each pool is",
		Long: `Show how full each pool is. A pool is a directory that holds dir and disk volumes.

SIZE and FREE are those of the pool's filesystem. PROMISED is the sum of the sizes of its disk
volumes, USED is what all its volumes hold, and TRASH is what destroyed volumes still take.
In a cluster, the figures of other nodes are those that they last reported, AGE ago.

The exit status is 1 if a pool could not be measured. "belay get claims" shows each volume.`,
		Example: `  belay df
  belay df -o json`,
		SuggestFor: []string{"du", "space", "pools"},
		Args:       takes(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var pools api.List[api.Pool]
			err := a.read(cmd.Context(), a.root, func(ctx context.Context, c *client.Client) (err error) {
				pools, err = c.Pools(ctx)
				return err
			})
			if err != nil {
				return err
			}
			for _, warning := range pools.Warnings {
				a.warn(warning)
			}
			err = a.print(api.List[api.Pool]{Items: pools.Items}, func() error { return a.printPools(pools.Items) })
			if err == nil && (len(pools.Warnings) > 0 || slices.ContainsFunc(pools.Items, func(p api.Pool) bool { return p.Reason != "" })) {
				return exitStatus(exitNotDone)
			}
			return err
		},
	}
}

func (a *app) printPools(pools []api.Pool) error {
	if len(pools) == 0 {
		a.say("no pools, since the root %s does not exist yet", a.root)
	}
	// Only the figures of other nodes have an age.
	aged := slices.ContainsFunc(pools, func(p api.Pool) bool { return !p.Reported.IsZero() })
	row := func(cells ...string) []string {
		if aged {
			return cells
		}
		return slices.Delete(cells, len(cells)-2, len(cells)-1)
	}
	t := newTable(row("NODE", "POOL", "SIZE", "FREE", "PROMISED", "USED", "TRASH", "AGE", "REASON")...)
	for _, p := range pools {
		if p.Reason != "" {
			t.add(row(p.Node, p.Path, "", "", "", "", "", age(p.Reported), p.Reason)...)
			continue
		}
		held := bytesize.Format(p.Used)
		if p.Partial {
			held = ">" + held
		}
		remark := ""
		if f, _ := fullness.OfPool(p); f.InodesMatter() {
			remark = "it has used " + f.String()
		}
		t.add(row(p.Node, p.Path, bytesize.Format(p.Size), bytesize.Format(p.Free), bytesize.Format(p.Promised), held, bytesize.Format(p.Trash),
			age(p.Reported), remark)...)
	}
	return t.flush(a.stdout)
}
