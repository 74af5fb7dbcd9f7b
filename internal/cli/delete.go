package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/model"
)

func (a *app) deleteCommand() *cobra.Command {
	var files []string
	var yes bool
	var r request
	cmd := &cobra.Command{
		Use:   "delete (-f FILE|DIR|- | KIND NAME)",
		Short: "Delete objects, and wait until their volumes are released",
		Long: `Delete objects, and wait until their volumes are released.

An object that is in use is deleted once nothing uses it. The data of a claim is kept unless its
reclaim policy is Delete; "belay volume destroy" deletes kept data. On a terminal, belay asks
before it destroys what cannot come back from the trash, such as a CSI volume.`,
		Example: `  belay delete -f db.yaml
  belay delete workload db --timeout 10m`,
		SuggestFor:        []string{"remove", "down"},
		Args:              takes(0, 2, "either -f, or a KIND and a NAME"),
		ValidArgsFunction: completeKind,
		RunE: func(cmd *cobra.Command, args []string) error {
			refs, err := a.toDelete(cmd, files, args)
			if err != nil {
				return err
			}
			if err := a.confirmDelete(cmd.Context(), yes, refs); err != nil {
				return err
			}
			var volumes []api.Volume
			var disks []string
			r.await = func(c *client.Client, ctx context.Context, marked []api.Ref, report func(api.Progress)) error {
				if err := c.WaitGone(ctx, marked, report); err != nil {
					return err
				}
				a.sayReclaimed(ctx, c, volumes, marked)
				return a.sayLost(ctx, c, disks)
			}
			r.store = func(ctx context.Context, c *client.Client, repeated bool) ([]api.Change, error) {
				volumes, err = affectedVolumes(ctx, c, refs)
				if err != nil {
					return nil, err
				}
				if r.wait && len(disks) == 0 {
					// What is wrong with a workload must not keep it from being deleted.
					disks, _ = releasedDisks(ctx, c, refs)
				}
				changes, err := c.Delete(ctx, a.inNamespace(refs)...)
				if err == nil && len(files) == 0 && !repeated && len(api.RefsOf(changes)) == 0 {
					return nil, errMissing(refs[0])
				}
				return changes, err
			}
			r.stored = func(changes []api.Change) {
				a.sayMissing(changes)
				a.sayKept(volumes, api.RefsOf(changes))
				a.sayUnlisted(volumes, api.RefsOf(changes))
			}
			return a.submit(cmd.Context(), r)
		},
	}
	addFilesFlag(cmd, &files)
	addYesFlag(cmd, &yes)
	r.addFlags(cmd, "everything is released")
	return cmd
}

// toDelete returns the objects that a command line names, each before those that it uses.
func (a *app) toDelete(cmd *cobra.Command, files, args []string) ([]api.Ref, error) {
	switch {
	case len(files) > 0 && len(args) == 0:
		set, err := a.load(cmd, files)
		if err != nil {
			return nil, err
		}
		refs := set.Objects.Refs()
		slices.Reverse(refs)
		return refs, nil
	case len(files) == 0 && len(args) == 2:
		k, err := parseKind(args[0])
		if err != nil {
			return nil, err
		}
		ref := a.ref(k.Kind, args[1])
		return []api.Ref{ref}, checkRef(ref)
	default:
		return nil, usagef("delete needs either -f, or a KIND and a NAME")
	}
}

// inNamespace says from which namespace each volume is deleted, so that another's is refused.
func (a *app) inNamespace(refs []api.Ref) []api.Ref {
	refs = slices.Clone(refs)
	for i := range refs {
		if refs[i].Kind == api.KindVolume {
			refs[i].Namespace = a.namespace
		}
	}
	return refs
}

// affectedVolumes lists the volumes, unless refs has no claim and no volume.
func affectedVolumes(ctx context.Context, c *client.Client, refs []api.Ref) ([]api.Volume, error) {
	if !slices.ContainsFunc(refs, func(ref api.Ref) bool { return ref.Kind == api.KindClaim || ref.Kind == api.KindVolume }) {
		return nil, nil
	}
	volumes, err := c.Volumes().List(ctx, client.Query{})
	return volumes.Items, err
}

// sayUnlisted says where the data is of each volume that belay made and will no longer list.
func (a *app) sayUnlisted(volumes []api.Volume, dropped []api.Ref) {
	for _, v := range volumes {
		made := model.Provisioned(v.Name) && v.Spec.CSI != nil && v.Spec.CSI.Handle != ""
		if made && v.Status.Node == "" && slices.Contains(dropped, v.Ref(api.KindVolume)) {
			a.say("driver %s knows volume %s by the handle %q; belay keeps no record of that", v.Spec.CSI.Driver, v.Name, v.Spec.CSI.Handle)
		}
	}
}

// sayMissing names the objects that did not exist, so that a wrong namespace or root is
// not mistaken for a deletion.
func (a *app) sayMissing(changes []api.Change) {
	for _, change := range changes {
		if change.Action == api.Missing {
			a.say("%s does not exist", change.Ref)
		}
	}
}

func (a *app) sayKept(volumes []api.Volume, deleted []api.Ref) {
	for _, v := range volumes {
		claim := v.Status.Claim
		if slices.Contains(deleted, claim) && v.Status.Protected {
			a.say("the data of %s is protected, and is kept", claim)
			continue
		}
		// A volume that is waiting has not been made, and has no data.
		if !slices.Contains(deleted, claim) || v.Spec.Reclaim == api.Delete || v.Status.State == api.StateWaiting {
			continue
		}
		// Only a driver can destroy data, and only through its volume's object.
		if v.Spec.CSI == nil || slices.Contains(deleted, v.Ref(api.KindVolume)) {
			a.say("the data of %s is kept", claim)
			continue
		}
		name := claim.Name
		if claim.Namespace != api.DefaultNamespace {
			name += " -n " + claim.Namespace
		}
		a.say("the data of %s is kept; `belay volume destroy %s` deletes it", claim, name)
	}
}
