package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/manifest"
)

func (a *app) applyCommand() *cobra.Command {
	var files []string
	var dryRun bool
	r := request{await: (*client.Client).WaitReady}
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Store the objects in manifests, and wait until their volumes are ready",
		Long: `Store the objects in Kubernetes manifests, and wait until their volumes are ready.

All of the objects are stored, or none. It exits with 0 once every volume is mounted and verified.`,
		Example: `  belay apply -f db.yaml
  belay apply -f manifests/ --dry-run
  kubectl get pod db -o yaml | belay apply -f -`,
		SuggestFor: []string{"create", "up"},
		Args:       takes(0, 0, "its manifests after -f"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(files) == 0 {
				return usagef("apply needs -f with a file, a directory or - for standard input")
			}
			set, err := a.load(cmd, files)
			if err != nil {
				return err
			}
			r.store = func(ctx context.Context, c *client.Client, _ bool) ([]api.Change, error) {
				changes, err := c.Apply(ctx, set.Objects, client.ApplyOptions{DryRun: dryRun})
				if err != nil {
					return nil, set.Locate(err)
				}
				return changes, nil
			}
			if dryRun {
				return a.submitDryRun(cmd.Context(), r)
			}
			return a.submit(cmd.Context(), r)
		},
	}
	addFilesFlag(cmd, &files)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the manifests and say what would change, but store nothing")
	r.addFlags(cmd, "every volume is ready")
	return cmd
}

func addFilesFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVarP(files, "filename", "f", nil, "manifest `FILE`, directory of them, or - for standard input; may be repeated")
}

// load reads the manifests before the root is opened, so that bad input makes no root.
func (a *app) load(cmd *cobra.Command, files []string) (*manifest.Set, error) {
	if slices.Contains(files, "") {
		return nil, usagef("-f is empty; give a file, a directory or - for standard input")
	}
	// Without -n, each object may name its own namespace.
	namespace := ""
	if cmd.Flags().Changed("namespace") {
		namespace = a.namespace
	}
	set, err := manifest.Load(files, a.stdin, namespace)
	if err != nil {
		return nil, err
	}
	for _, notice := range set.Notices {
		a.say("belay: %s", notice)
	}
	return set, set.CheckAny()
}

func (a *app) submitDryRun(ctx context.Context, r request) error {
	result := outcome{DryRun: true}
	err := a.read(ctx, a.root, func(ctx context.Context, c *client.Client) (err error) {
		result.Items, err = r.store(ctx, c, false)
		return err
	})
	if err != nil {
		return err
	}
	return a.print(result, func() error { return a.printChanges(result) })
}
