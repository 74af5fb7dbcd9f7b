package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// volumeListCommand is `get claims`, since a claim's is the name that the volume commands take.
func (a *app) volumeListCommand() *cobra.Command {
	cmd := a.getCommand()
	get := cmd.RunE
	cmd.Use, cmd.Aliases, cmd.Short = "ls", []string{"list"}, "List volumes by the names of their claims"
	cmd.Long = `List volumes by the names of their claims, as "belay get claims" does.

It also names the retained data, which has no claim. "belay get volumes" lists that too.`
	cmd.Example = "  belay volume ls\n  belay volume ls -A -o json"
	cmd.Args, cmd.ValidArgsFunction = takes(0, 0, "no arguments"), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := get(cmd, []string{api.KindClaim.Plural()}); err != nil || cmd.Flags().Changed("watch") {
			return err
		}
		return a.read(cmd.Context(), a.root, func(ctx context.Context, c *client.Client) error {
			return a.sayRetained(ctx, c, cmd.Flags().Changed("all-namespaces"))
		})
	}
	return cmd
}

func (a *app) sayRetained(ctx context.Context, c *client.Client, everywhere bool) error {
	volumes, err := c.Volumes().List(ctx, client.Query{})
	var names []string
	for _, volume := range volumes.Items {
		switch claim := volume.Status.Claim; {
		case volume.Status.State != api.StateRetained:
		case claim.Name == "":
			names = append(names, volume.Name)
		case everywhere || claim.Namespace == a.namespace:
			names = append(names, shortName(claim))
		}
	}
	slices.Sort(names)
	if len(names) > 0 {
		a.say("retained, with no claim: %s; `belay get volumes` lists those", strings.Join(names, ", "))
	}
	return err
}

// volumeOfClaim names the volume that a claim has or, if there is no such claim, that it left behind.
func volumeOfClaim(ctx context.Context, c *client.Client, claim api.Ref) (string, error) {
	volumes, err := c.Volumes().List(ctx, client.Query{})
	var retained []string
	for _, volume := range volumes.Items {
		switch {
		case volume.Status.Claim != claim:
		case volume.Status.State == api.StateRetained:
			retained = append(retained, volume.Name)
		default:
			return volume.Name, nil
		}
	}
	switch {
	case err != nil:
		return "", err
	case len(retained) == 0:
		return "", &api.Error{Code: api.CodeNotFound, Ref: claim, Message: "has no volume"}
	case len(retained) > 1:
		return "", fmt.Errorf("%s left several volumes: %s\ngive one of those names", claim, strings.Join(retained, ", "))
	default:
		return retained[0], nil
	}
}

// listByAnyName is a kind's list, for which a volume may go by the name of its claim.
func (a *app) listByAnyName(ctx context.Context, c *client.Client, k kind, query client.Query) (api.List[object], error) {
	list, err := k.list(ctx, c, query)
	if k.Kind != api.KindVolume || !refused(err, api.CodeNotFound) && !refused(err, api.CodeInvalid) {
		return list, err
	}
	name, claimErr := volumeOfClaim(ctx, c, a.ref(api.KindClaim, query.Name))
	switch {
	case refused(claimErr, api.CodeNotFound):
		return list, err
	case claimErr != nil:
		return list, claimErr
	}
	query.Name = name
	return k.list(ctx, c, query)
}
