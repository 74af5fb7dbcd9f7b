package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/tools/doctor"
)

func (a *app) renameCommand() *cobra.Command {
	var r request
	cmd := &cobra.Command{
		Use:   "rename OLD NEW",
		Short: "Give an idle claim, or retained data, another name",
		Long: `Give an idle claim, or retained data, another name. The data stays where it is.

OLD is the name of a claim or a volume. For retained data, the name of its last claim works too.
NEW must have no claim and no data. Change your manifests and containers too: one that still
asks for OLD gets a new, empty volume.`,
		Example:    "  belay volume rename db db-old",
		SuggestFor: []string{"mv"},
		Args:       takes(2, 2, "the OLD name and the NEW"),
		RunE: func(cmd *cobra.Command, args []string) error {
			renamed := a.ref(api.KindClaim, args[1])
			if err := checkRef(renamed); err != nil {
				return err
			}
			if err := a.checkUnshadowed(cmd.Context(), renamed); err != nil {
				return err
			}
			r.store = func(ctx context.Context, c *client.Client, repeated bool) ([]api.Change, error) {
				changes, err := c.RenameVolume(ctx, a.namespace, args[0], args[1])
				if repeated && refused(err, api.CodeNotFound) {
					_, err = volumeOfClaim(ctx, c, renamed)
					return []api.Change{{Ref: renamed, Action: api.Renamed}}, err
				}
				return changes, err
			}
			r.stored = func([]api.Change) {
				a.say("belay: a manifest or container that still asks for %s will get a new, empty volume", args[0])
			}
			return a.submit(cmd.Context(), r)
		},
	}
	r.timeout.addFlag(cmd)
	return cmd
}

// checkUnshadowed refuses a name under which a container would get its engine's own volume.
func (a *app) checkUnshadowed(ctx context.Context, claim api.Ref) error {
	if _, err := os.Lstat(filepath.Join(a.root, layout.Docker)); err != nil || claim.Namespace != api.DefaultNamespace {
		return nil // no engine knows this claim
	}
	engine, err := doctor.EngineWithVolume(ctx, claim.Name)
	if engine != "" {
		return fmt.Errorf("%s has a local volume %s, which its containers would get in place of this one\nchoose another name, or remove that volume first", engine, claim.Name)
	}
	return err
}
