package cli

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/daemon"
	"github.com/belay-storage/belay/internal/daemon/member"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// clusterFlags are the flags of serve that make a host one node among many.
type clusterFlags struct{ etcd root.Etcd }

func (f *clusterFlags) addFlags(cmd *cobra.Command, settings *daemon.Settings) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.etcd.Endpoints, "etcd", nil, "`URL,…` of the cluster's etcd; an empty value stops using etcd (default: as last time)")
	flags.StringVar(&f.etcd.Prefix, "etcd-prefix", etcd.DefaultPrefix, "`PREFIX` of belay's keys in etcd")
	flags.StringVar(&f.etcd.CA, "etcd-ca", "", "`FILE` of the authority that signed etcd's certificate")
	flags.StringVar(&f.etcd.Cert, "etcd-cert", "", "`FILE` of this node's client certificate")
	flags.StringVar(&f.etcd.Key, "etcd-key", "", "`FILE` of that certificate's key")
	flags.BoolVar(&f.etcd.AllowHTTP, "etcd-allow-http", false, "allow http to an etcd on another host, though anyone on that network can then read and change the cluster")
	flags.DurationVar(&settings.Lease, "lease", etcd.DefaultTTL, "how long the cluster counts on this node, also as its controller, after last hearing from it")
	flags.StringVar(&settings.FenceCommand, "fence-command", "", "`CMD` that powers off the node named by its last argument, and succeeds only once that is off")
	flags.DurationVar(&settings.FenceAfter, "fence-after", time.Minute, "how long a node must be unreachable before --fence-command is run")
}

func (f *clusterFlags) apply(cmd *cobra.Command, dir string, settings *daemon.Settings) (err error) {
	for _, name := range []string{"etcd-prefix", "etcd-ca", "etcd-cert", "etcd-key", "etcd-allow-http"} {
		if cmd.Flags().Changed(name) && len(f.etcd.Endpoints) == 0 {
			return usagef("--%s goes with --etcd; give all of the --etcd flags, or none to use those that the root remembers", name)
		}
	}
	if settings.Lease < time.Second {
		return usagef("--lease is %s; give 1s or more", settings.Lease)
	}
	if settings.FenceAfter < 0 {
		return usagef("--fence-after is %s; give a duration such as 1m", settings.FenceAfter)
	}
	if settings.FenceCommand != "" {
		if _, err := member.FenceProgram(settings.FenceCommand); err != nil {
			return usagef("--fence-command: %w; give a program, which is run through no shell", err)
		}
	}
	if !cmd.Flags().Changed("etcd") {
		return nil
	}
	settings.Etcd = &f.etcd
	if len(f.etcd.Endpoints) == 0 {
		return nil
	}
	// The root remembers them for commands that start elsewhere.
	for _, file := range []*string{&f.etcd.CA, &f.etcd.Cert, &f.etcd.Key} {
		if *file != "" {
			*file, err = filepath.Abs(*file)
			if err != nil {
				return err
			}
		}
	}
	trial, err := member.OpenEtcd(f.etcd)
	if err != nil {
		return usagef("--etcd: %w", err)
	}
	if err := trial.Close(); err != nil {
		return err
	}
	return f.checkHTTP(dir)
}

// checkHTTP refuses to begin using an endpoint without TLS. One that the root
// already uses stays in use, or an upgrade would cut the node off from its cluster.
func (f *clusterFlags) checkHTTP(dir string) error {
	exposed := etcd.Exposed(f.etcd.Endpoints)
	if f.etcd.AllowHTTP || len(exposed) == 0 {
		return nil
	}
	remembered, err := root.ReadIdentity(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, endpoint := range exposed {
		if !slices.Contains(remembered.Etcd.Endpoints, endpoint) {
			return usagef("--etcd: %s has no TLS, so anyone on that network could read and change the cluster; "+
				"use https or, on a network that you trust, add --etcd-allow-http", endpoint)
		}
	}
	f.etcd.AllowHTTP = remembered.Etcd.AllowHTTP
	return nil
}

func (a *app) clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cluster",
		Short:   "Tell the cluster that its store was restored",
		Example: "  belay cluster restored",
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "restored",
		Short: "Tell the cluster that etcd was restored from a backup, or lost",
		Long: `Tell the cluster that etcd was restored from a backup, or lost.

Nothing is attached, detached or reclaimed until every node has reported which volumes it holds, or
has been fenced. "belay get nodes" shows which nodes have yet to report.`,
		Example: "  belay cluster restored",
		Args:    takes(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := a.converge(cmd.Context(), timeout(defaultTimeout), 0, func(ctx context.Context, c *client.Client, _ func(api.Progress)) error {
				return c.DeclareRestored(ctx)
			})
			if err == nil {
				a.say("a new epoch has begun; `belay get nodes` shows which nodes have yet to report their holds")
			}
			return err
		},
	})
	return cmd
}
