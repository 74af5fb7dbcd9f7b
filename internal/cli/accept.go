package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/driver/hostpath"
)

func (a *app) acceptCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "accept PATH|NAME",
		Short: "Accept a new disk at the path of a hostPath or local volume",
		Long: `Accept a new disk at the path of a hostPath or local volume.

belay remembers the filesystem that it first published from each path, and a workload waits while
another is there. This takes the one that is there now, for PATH and the paths beneath it, so
mount the new disk first. NAME is that of a volume or its claim. Run it on the volume's node.`,
		Example: "  belay volume accept /mnt/ssd",
		Args:    takes(1, 1, "one PATH or NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := args[0]
			var err error
			if strings.Contains(path, "/") {
				err = makeAbsolute(&path)
			} else {
				err = a.read(cmd.Context(), a.root, func(ctx context.Context, c *client.Client) (err error) {
					path, err = a.pathOfVolume(ctx, c, args[0])
					return err
				})
			}
			if err != nil {
				return err
			}
			done, err := hostpath.Accept(a.root, filepath.Clean(path))
			if len(done) == 0 {
				return err
			}
			return cmp.Or(a.print(api.List[hostpath.Acceptance]{Items: done}, func() (err error) {
				for _, one := range done {
					if one.Changed {
						err = cmp.Or(err, a.line("%s: accepted %s, in place of %s", one.Path, one.Now, one.Was))
					} else {
						err = cmp.Or(err, a.line("%s: unchanged (%s)", one.Path, one.Now))
					}
				}
				return err
			}), err)
		},
	}
}

func (a *app) pathOfVolume(ctx context.Context, c *client.Client, name string) (string, error) {
	volumes, err := c.Volumes().List(ctx, client.Query{})
	if err != nil {
		return "", err
	}
	path := ""
	for _, volume := range volumes.Items {
		if volume.Name != name && volume.Status.Claim != a.ref(api.KindClaim, name) {
			continue
		}
		own := volume.Spec.Local
		if volume.Spec.HostPath != nil {
			own = volume.Spec.HostPath.Path
		}
		if path != "" && own != "" && own != path {
			return "", fmt.Errorf("%s names both a claim and another volume\ngive the path: %s or %s", name, path, own)
		}
		path = cmp.Or(own, path)
	}
	if path == "" {
		return "", fmt.Errorf("there is no hostPath or local volume %q, nor a claim of one\nfor a Pod's own hostPath, give its path", name)
	}
	return path, nil
}
