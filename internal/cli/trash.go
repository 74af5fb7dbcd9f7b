package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

func showTrash(t api.Trash) object {
	return object{
		meta: t.Meta, status: t.Status,
		cells:   []string{t.Claim, t.Class, size(t.Size), size(t.Used), t.Node, minute(t.Deleted), minute(t.Expires)},
		details: []detail{{"ID", t.UID}},
	}
}

func minute(t time.Time) string { return t.Local().Format("2006-01-02 15:04") }

func (a *app) undeleteCommand() *cobra.Command {
	var as string
	r := request{await: (*client.Client).WaitReady}
	cmd := &cobra.Command{
		Use:   "undelete NAME",
		Short: "Bring a destroyed volume back from the trash, with its claim",
		Long: `Bring a destroyed volume back from the trash, with its claim. "belay get trash" lists what is there.

NAME is the name of the claim or of the volume. The volume comes back with the reclaim policy Retain.`,
		Example: `  belay volume undelete db
  belay volume undelete db --as db-old`,
		SuggestFor: []string{"undo", "recover", "undestroy"},
		Args:       takes(1, 1, "one NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			r.store = func(ctx context.Context, c *client.Client, repeated bool) ([]api.Change, error) {
				changes, err := c.UndeleteVolume(ctx, a.namespace, args[0], as)
				if repeated && refused(err, api.CodeNotFound) {
					// The first try may have brought it back. If it did not, the wait finds no claim.
					return []api.Change{{Ref: a.ref(api.KindClaim, cmp.Or(as, args[0])), Action: api.Undeleted}}, nil
				}
				return changes, err
			}
			return a.submit(cmd.Context(), r)
		},
	}
	cmd.Flags().StringVar(&as, "as", "", "`NAME` for the claim, if its own now has other data")
	r.addFlags(cmd, "the data is back")
	return cmd
}

func (a *app) protectCommand() *cobra.Command {
	return a.protectionCommand((*client.Client).ProtectVolume, &cobra.Command{
		Use:   "protect NAME",
		Short: "Keep anything from destroying a volume's data",
		Long: `Keep anything from destroying a volume's data, until "belay volume unprotect".

The claim can still be deleted, and its data is then retained. NAME is as for "belay volume destroy".`,
		Example: "  belay volume protect db",
	})
}

func (a *app) unprotectCommand() *cobra.Command {
	return a.protectionCommand((*client.Client).UnprotectVolume, &cobra.Command{
		Use:   "unprotect NAME",
		Short: "Let a protected volume be destroyed again",
		Long: `Let a protected volume be destroyed again.

If its manifest has the annotation belay/protect, remove that too, or the next apply protects it anew.
A watched file must lose the annotation first.`,
		Example: "  belay volume unprotect db",
	})
}

func (a *app) protectionCommand(ask func(*client.Client, context.Context, string, string) ([]api.Change, error), cmd *cobra.Command) *cobra.Command {
	// A claim that has no volume yet is not waited for.
	r := request{await: func(c *client.Client, ctx context.Context, refs []api.Ref, report func(api.Progress)) error {
		return c.WaitReady(ctx, slices.DeleteFunc(refs, func(ref api.Ref) bool { return ref.Kind != api.KindVolume }), report)
	}}
	r.addFlags(cmd, "the record beside the data says so too")
	cmd.Args = takes(1, 1, "one NAME")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.store = func(ctx context.Context, c *client.Client, _ bool) ([]api.Change, error) {
			return ask(c, ctx, a.namespace, args[0])
		}
		return a.submit(cmd.Context(), r)
	}
	return cmd
}

// sayFates says where the data of each volume that has just been destroyed is now.
func (a *app) sayFates(ctx context.Context, c *client.Client, volumes []string) {
	if len(volumes) == 0 {
		return
	}
	list, err := c.Trash().List(ctx, client.Query{})
	for _, volume := range volumes {
		switch i := slices.IndexFunc(list.Items, func(t api.Trash) bool { return t.Name == volume }); {
		case i >= 0:
			a.sayTrashed(list.Items[i], list.Items)
		case err != nil || slices.ContainsFunc(list.Warnings, func(w string) bool { return strings.Contains(w, "trash") }):
			a.say("volume %s is destroyed; `belay get trash` shows whether it can be brought back", volume)
		default:
			a.say("the data of volume %s is deleted for good", volume)
		}
	}
}

func (a *app) sayTrashed(entry api.Trash, all []api.Trash) {
	name := cmp.Or(entry.Claim, entry.Name)
	if slices.ContainsFunc(all, func(t api.Trash) bool { return t.UID != entry.UID && t.Namespace == entry.Namespace && t.Claim == name }) {
		name = entry.Name
	}
	a.say("the data is in the trash until %s, or until its pool needs the room; `%s` brings it back",
		minute(entry.Expires), model.VolumeCommand("undelete", name, entry.Namespace))
}

// trashed lists the names that undelete takes.
func (a *app) trashed(ctx context.Context, _ []string) (names []string) {
	for _, o := range a.candidates(ctx, string(api.KindTrash), client.Query{Namespace: a.namespace}) {
		if entry, ok := o.value.(api.Trash); ok {
			names = append(names, cmp.Or(entry.Claim, entry.Name))
		}
	}
	return names
}
