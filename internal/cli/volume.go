package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/core/annotation"
	"github.com/belay-storage/belay/internal/manifest"
)

func (a *app) volumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volume",
		Short: "Create, grow, check, destroy, forget or release a volume, or accept a new disk for one",
		Long: `Create, grow, check, destroy, forget or release a volume, or accept a new disk for one.

"belay volume ls" lists them.`,
		Example: `  belay volume create db --class disk --size 10Gi
  belay volume destroy db`,
	}
	cmd.AddCommand(a.createCommand(), a.volumeListCommand(), a.renameCommand(), a.destroyCommand(), a.undeleteCommand(), a.protectCommand(), a.unprotectCommand(),
		a.forgetCommand(), a.releaseCommand(), a.acceptCommand(), a.checkCommand(), a.resizeCommand())
	return cmd
}

// claimFlags describes a claim that a command makes.
type claimFlags struct {
	class  string
	size   sizeFlag
	access accessFlag
	owner  ownerFlag
}

func (f *claimFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.class, "class", "", "`CLASS` of a new volume: dir, disk or one that you applied (default: that of retained data, or else the default class)")
	cmd.Flags().Var(&f.size, "size", "size of a new volume, such as 10Gi")
	cmd.Flags().Var(&f.access, "access", "access mode of a new volume: ReadWriteOnce (the default), ReadWriteOncePod, ReadOnlyMany or ReadWriteMany; may be repeated")
	cmd.Flags().Var(&f.owner, "owner", "owner of a new volume's top directory, by name or number")
	_ = cmd.RegisterFlagCompletionFunc("access", cobra.FixedCompletions(manifest.AccessModes, cobra.ShellCompDirectiveNoFileComp))
}

func (f *claimFlags) given() bool {
	return f.class != "" || f.size != 0 || f.access != nil || f.owner != ""
}

func (f *claimFlags) spec() api.ClaimSpec {
	spec := api.ClaimSpec{Size: int64(f.size), AccessModes: f.access}
	if f.class != "" {
		spec.Class = &f.class
	}
	return spec
}

// checkClass refuses a class that does not exist, for which the claim would wait for ever.
func (f *claimFlags) checkClass(ctx context.Context, c *client.Client) error {
	if f.class == "" {
		return nil
	}
	classes, err := c.Classes().List(ctx, client.Query{})
	var names []string
	for _, class := range classes.Items {
		names = append(names, class.Name)
	}
	if err != nil || slices.Contains(names, f.class) {
		return err
	}
	return fmt.Errorf("there is no class %q%s\nthe classes are %s; apply a StorageClass to add one",
		f.class, suggest(f.class, names), strings.Join(names, ", "))
}

func (f *claimFlags) annotations() map[string]string {
	if f.owner == "" {
		return nil
	}
	return map[string]string{annotation.Owner.Name: string(f.owner)}
}

// ownerNotice is empty unless --owner comes too late for the claim's data.
func (f *claimFlags) ownerNotice(ctx context.Context, c *client.Client, claim api.Ref) (string, error) {
	if f.owner == "" {
		return "", nil
	}
	volumes, err := c.Volumes().List(ctx, client.Query{})
	settled := func(v api.Volume) bool { return v.Status.Claim == claim && v.Annotations[annotation.Owner.Name] == "" }
	if err != nil || !slices.ContainsFunc(volumes.Items, settled) {
		return "", err
	}
	return "its volume exists already, so --owner changes nothing; run chown in the volume instead", nil
}

type ownerFlag string

func (f *ownerFlag) Type() string   { return "USER[:GROUP]" }
func (f *ownerFlag) String() string { return string(*f) }

func (f *ownerFlag) Set(text string) error {
	owner, err := manifest.ParseOwner(text)
	*f = ownerFlag(owner)
	return err
}

type accessFlag []api.AccessMode

func (f *accessFlag) Type() string { return "MODE" }

func (f *accessFlag) String() string { return strings.Trim(fmt.Sprint(*f), "[]") }

func (f *accessFlag) Set(text string) error {
	modes, err := manifest.ParseAccessModes(text)
	*f = append(*f, modes...)
	return err
}

type sizeFlag int64

func (s *sizeFlag) String() string { return size(int64(*s)) }
func (s *sizeFlag) Type() string   { return "SIZE" }

func (s *sizeFlag) Set(text string) error {
	bytes, err := manifest.ParseClaimSize(text)
	*s = sizeFlag(bytes)
	return err
}

func (a *app) createCommand() *cobra.Command {
	var flags claimFlags
	annotations := map[string]string{}
	r := request{await: (*client.Client).WaitReady}
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a claim, and wait for its volume",
		Long: `Make a claim, and wait for its volume.

If a claim of this name was deleted and its data was retained, the new claim gets that data back.`,
		Example: `  belay volume create notes
  belay volume create db --class disk --size 10Gi --owner postgres
  belay volume create logs --class disk --size 1Gi --grow-limit 100Gi`,
		Args: takes(1, 1, "one NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkRef(a.ref(api.KindClaim, args[0])); err != nil {
				return err
			}
			claim := api.Claim{Meta: api.Meta{Namespace: a.namespace, Name: args[0]}, Annotations: annotations, Spec: flags.spec()}
			maps.Copy(annotations, flags.annotations())
			r.store = func(ctx context.Context, c *client.Client, _ bool) ([]api.Change, error) {
				if err := flags.checkClass(ctx, c); err != nil {
					return nil, err
				}
				if err := keepMetadata(ctx, c, &claim); err != nil {
					return nil, err
				}
				notice, err := flags.ownerNotice(ctx, c, claim.Ref(api.KindClaim))
				if err != nil {
					return nil, err
				}
				changes, err := c.Apply(ctx, api.Objects{Claims: []api.Claim{claim}}, client.ApplyOptions{})
				if len(changes) > 0 {
					changes[0].Notice = cmp.Or(changes[0].Notice, notice)
				}
				return changes, err
			}
			return a.submit(cmd.Context(), r)
		},
	}
	flags.addFlags(cmd)
	addGrowFlags(cmd, annotations)
	r.addFlags(cmd, "the volume exists")
	return cmd
}

// keepMetadata adds the labels, annotations and access modes of a claim that exists,
// which an apply would otherwise replace.
func keepMetadata(ctx context.Context, c *client.Client, claim *api.Claim) error {
	existing, err := c.Claims().List(ctx, queryFor(claim.Ref(api.KindClaim)))
	if refused(err, api.CodeNotFound) {
		return nil
	}
	if err != nil || len(existing.Items) == 0 {
		return err
	}
	old, annotations := existing.Items[0], map[string]string{}
	maps.Copy(annotations, old.Annotations)
	maps.Copy(annotations, claim.Annotations)
	claim.Labels, claim.Annotations = old.Labels, annotations
	if len(claim.Spec.AccessModes) == 0 {
		claim.Spec.AccessModes = old.Spec.AccessModes
	}
	return nil
}

func (a *app) forgetCommand() *cobra.Command {
	forget := func(c *client.Client, ctx context.Context, namespace, name string) ([]api.Ref, error) {
		volumes, err := c.Volumes().List(ctx, client.Query{})
		if err != nil {
			return nil, err
		}
		refs, err := c.ForgetVolume(ctx, namespace, name)
		a.sayUnlisted(volumes.Items, refs)
		return refs, err
	}
	return a.removalCommand(forget, "the records are gone", &cobra.Command{
		Use:   "forget NAME",
		Short: "Drop the records of a volume whose node, pool or driver is gone for good",
		Long: `Drop the records of a volume whose node, pool or driver is gone for good, with its claim. No data is touched.
NAME is as for "belay volume destroy", or that of a deleted workload whose inline volume waits for its driver.
Delete the workloads that use the volume first. A node must have been fenced or forgotten, and a driver
must not be connected, unless it fails to make or destroy the volume. A pool must have been forgotten, with "belay volume accept".`,
		Example: "  belay volume forget db",
		Args:    takes(1, 1, "one NAME"),
	})
}

func (a *app) releaseCommand() *cobra.Command {
	var force bool
	release := func(c *client.Client, ctx context.Context, namespace, name string) ([]api.Ref, error) {
		if force {
			return c.ForceRelease(ctx, namespace, name)
		}
		if !strings.Contains(name, "/") {
			return c.ReleaseVolume(ctx, namespace, name)
		}
		path, err := filepath.Abs(name)
		if err != nil {
			return nil, err
		}
		return c.ReleaseVolume(ctx, namespace, path)
	}
	cmd := a.removalCommand(release, "the mounts are gone", &cobra.Command{
		Use:   "release NAME|PATH",
		Short: "Unmount volumes that belong to no known workload",
		Long: `Unmount volumes that belong to no known workload. "belay get workloads" shows them as unknown.

belay leaves them mounted until you run this. No persistent data is deleted.

With --force, NAME is a workload that was deleted, moved or drained, and whose CSI driver keeps failing
to unmount a volume. belay then unmounts it itself, once nothing uses it. The claim and its data stay.`,
		Example: "  belay volume release db\n  belay volume release db --force",
		Args:    takes(1, 1, "one NAME or PATH"),
	})
	cmd.Flags().BoolVar(&force, "force", false, "unmount a workload's volumes without their driver, if that fails to")
	return cmd
}

// removalCommand completes a command that asks for something to go, by name.
func (a *app) removalCommand(ask remover, until string, cmd *cobra.Command) *cobra.Command {
	r := request{await: (*client.Client).WaitGone}
	r.addFlags(cmd, until)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.store = a.removal(ask, args[0])
		return a.submit(cmd.Context(), r)
	}
	return cmd
}

// remover is a method of the client that takes a namespace and a name, and returns what is to go.
type remover func(*client.Client, context.Context, string, string) ([]api.Ref, error)

// removal returns the store function of a request for something to go.
func (a *app) removal(ask remover, name string) func(context.Context, *client.Client, bool) ([]api.Change, error) {
	return func(ctx context.Context, c *client.Client, repeated bool) ([]api.Change, error) {
		refs, err := ask(c, ctx, a.namespace, name)
		if repeated && refused(err, api.CodeNotFound) {
			return nil, nil
		}
		var changes []api.Change
		for _, ref := range refs {
			changes = append(changes, api.Change{Ref: ref, Action: api.Marked})
		}
		return changes, err
	}
}
