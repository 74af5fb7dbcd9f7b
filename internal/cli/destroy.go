package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

func (a *app) destroyCommand() *cobra.Command {
	var now, yes bool
	var r request
	cmd := &cobra.Command{
		Use:   "destroy NAME",
		Short: "Delete a volume's data, with its claim",
		Long: `Delete a volume's data, with its claim. Nothing else deletes retained data.

A dir or disk volume waits in the trash for a day, and "belay volume undelete" brings it back. On a
terminal, belay asks before it destroys what cannot come back, such as a CSI volume.

NAME is the name of a claim or a volume. For retained data, the name of its last claim works too.`,
		Example: `  belay volume destroy db
  belay volume destroy db --now --yes`,
		SuggestFor: []string{"delete", "rm", "remove"},
		Args:       takes(1, 1, "one NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, ask := args[0], (*client.Client).DestroyVolume
			if now {
				ask = (*client.Client).DestroyVolumeNow
			}
			err := a.confirm(cmd.Context(), yes, func(ctx context.Context, c *client.Client) ([]api.Destruction, error) {
				d, err := c.Destruction(ctx, a.namespace, args[0], now)
				name = confirmedName(d, args[0])
				return []api.Destruction{d}, err
			})
			if err != nil {
				return err
			}
			r.store = a.removal(ask, name)
			r.stored = func(changes []api.Change) {
				if !r.wait && !now && len(changes) > 0 {
					a.say("once it has gone, `belay get trash` shows whether it can be brought back")
				}
			}
			r.await = func(c *client.Client, ctx context.Context, refs []api.Ref, report func(api.Progress)) error {
				if err := c.WaitGone(ctx, refs, report); err != nil {
					return err
				}
				a.sayFates(ctx, c, volumesAmong(refs))
				return nil
			}
			return a.submit(cmd.Context(), r)
		},
	}
	cmd.Flags().BoolVar(&now, "now", false, "skip the trash, or delete what is in it already")
	addYesFlag(cmd, &yes)
	r.addFlags(cmd, "the volume is gone")
	return cmd
}

// confirmedName names the very data that the user is asked about, since a claim's name
// may stand for other data by the time of the answer.
func confirmedName(d api.Destruction, given string) string {
	switch {
	case d.Entry != "":
		return d.Entry
	case model.Provisioned(d.Volume):
		return d.Volume
	default:
		return given
	}
}

func volumesAmong(refs []api.Ref) (names []string) {
	for _, ref := range refs {
		if ref.Kind == api.KindVolume || ref.Kind == api.KindTrash {
			names = append(names, ref.Name)
		}
	}
	return names
}

// reclaimed returns the volumes whose data goes when those objects are deleted.
func reclaimed(volumes []api.Volume, deleted []api.Ref) []api.Volume {
	return slices.DeleteFunc(slices.Clone(volumes), func(v api.Volume) bool {
		hasData := v.Spec.CSI != nil && v.Status.State != api.StateWaiting && v.Status.State != api.StateRetained
		return !hasData || v.Spec.Reclaim != api.Delete || v.Status.Protected || !slices.Contains(deleted, v.Status.Claim)
	})
}

// confirmDelete asks before a delete reclaims data that cannot come back.
func (a *app) confirmDelete(ctx context.Context, yes bool, refs []api.Ref) error {
	isClaim := func(ref api.Ref) bool { return ref.Kind == api.KindClaim }
	return a.confirm(ctx, yes || !slices.ContainsFunc(refs, isClaim), func(ctx context.Context, c *client.Client) ([]api.Destruction, error) {
		volumes, err := c.Volumes().List(ctx, client.Query{})
		var all []api.Destruction
		for _, v := range reclaimed(volumes.Items, refs) {
			d, err := c.Destruction(ctx, v.Status.Claim.Namespace, v.Name, false)
			if err != nil {
				d = api.Destruction{Volume: v.Name, Claim: v.Status.Claim, Final: "belay cannot tell where it would go (" + err.Error() + ")"}
			}
			all = append(all, d)
		}
		return all, err
	})
}

// sayReclaimed says where the data of deleted claims went.
func (a *app) sayReclaimed(ctx context.Context, c *client.Client, volumes []api.Volume, deleted []api.Ref) {
	var names []string
	for _, v := range reclaimed(volumes, deleted) {
		// A volume that is still listed was spared.
		if _, err := c.Volumes().List(ctx, client.Query{Name: v.Name}); refused(err, api.CodeNotFound) {
			names = append(names, v.Name)
		}
	}
	a.sayFates(ctx, c, names)
}

func addYesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask before destroying data that cannot come back")
}

var errDeclined = errors.New("nothing was changed")

// confirm asks a person at a terminal before data is destroyed for good. The root is not
// held while they think.
func (a *app) confirm(ctx context.Context, yes bool, preview func(context.Context, *client.Client) ([]api.Destruction, error)) error {
	if yes || !a.interactive() {
		return nil
	}
	var all []api.Destruction
	err := a.read(ctx, a.root, func(ctx context.Context, c *client.Client) (err error) {
		all, err = preview(ctx, c)
		return err
	})
	all = slices.DeleteFunc(all, func(d api.Destruction) bool { return d.Final == "" })
	if err != nil || len(all) == 0 {
		return err
	}
	for _, d := range all {
		what := "volume " + d.Volume
		if d.Claim.Name != "" {
			what = fmt.Sprintf("%s (%s)", d.Claim, what)
		}
		a.say("the data of %s cannot be brought back, because %s", what, d.Final)
	}
	fmt.Fprint(a.stderr, "Destroy it for good? [y/N] ")
	answer, err := bufio.NewReader(a.stdin).ReadString('\n')
	if err != nil || !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
		return errDeclined
	}
	return nil
}

// interactive reports whether a question would be both seen and answered.
func (a *app) interactive() bool {
	in, _ := a.stdin.(*os.File)
	out, _ := a.stderr.(*os.File)
	return isTerminal(in) && isTerminal(out)
}

func isTerminal(file *os.File) bool {
	if file == nil {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
