package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
)

func (a *app) acceptCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "accept PATH|NAME",
		Short: "Accept a new disk for a hostPath or local volume, or for a pool",
		Long: `Accept a new disk at the path of a hostPath or local volume, or at that of a pool.

belay remembers which filesystem it first found at each path. If it finds another one there, the
workload waits. Mount the new disk, then run this on the volume's node to accept it, for PATH and
the paths beneath it. Instead of PATH, you can give the NAME of a volume or its claim.

It also takes a pool, with its volumes, from another root, which can then no longer use it. Given the
path of a volume's directory or image, it accepts the data that has replaced the volume's own.`,
		Example: "  belay volume accept /mnt/ssd\n  belay volume accept /var/lib/belay/volumes",
		Args:    takes(1, 1, "one PATH or NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if strings.Contains(name, "/") {
				if err := makeAbsolute(&name); err != nil {
					return err
				}
			}
			var done []api.Acceptance
			open := a.change
			if _, err := root.ReadIdentity(a.root); err != nil {
				open = a.read // a mistyped root must not be made
			}
			err := open(cmd.Context(), a.root, func(ctx context.Context, c *client.Client) (err error) {
				done, err = c.AcceptVolume(ctx, a.namespace, name)
				return err
			})
			if err != nil {
				return err
			}
			return a.print(api.List[api.Acceptance]{Items: done}, func() (err error) {
				for _, one := range done {
					if one.Changed {
						err = cmp.Or(err, a.line("%s: accepted %s, in place of %s", one.Path, one.Now, one.Was))
					} else {
						err = cmp.Or(err, a.line("%s: unchanged (%s)", one.Path, one.Now))
					}
				}
				return err
			})
		},
	}
}
