package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/daemon/connect"
	"github.com/belay-storage/belay/internal/front/run"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

const minAudit = 10 * time.Millisecond

// serveExtra is an optional part of serve.
type serveExtra interface {
	addFlags(*cobra.Command)
	// prepare refuses bad settings before the root is touched, and adds a companion.
	prepare(*cobra.Command, *connect.ServeOptions) error
}

func (a *app) serveCommand() *cobra.Command {
	var options connect.ServeOptions
	var manifests string
	var trashTime time.Duration
	var joining clusterFlags
	extras := []serveExtra{new(dockerFlags), new(metricsFlags), new(systemdFlags)}
	format, level := "text", "info"
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Keep this node's volumes as they are declared, and serve the API",
		Long: `Keep this node's volumes as they are declared, and serve the API on the root's socket.

The root remembers --node, --cluster, --manifests, --trash-time and the --etcd flags. SIGTERM or
SIGINT stops belay, and leaves every mount as it is.`,
		Example: `  belay serve
  belay serve --manifests /etc/belay/manifests --log-format json
  belay serve --node a --etcd https://a:2379,https://b:2379 --etcd-ca ca.pem --etcd-cert a.pem --etcd-key a.key`,
		SuggestFor: []string{"daemon", "start"},
		Args:       takes(0, 0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("node") {
				if err := validate.NodeName(options.Node); err != nil {
					return usagef("--node: %w", err)
				}
			}
			if run.Inside(a.root) {
				return fmt.Errorf("cannot serve %s from inside `belay run`, which hides its mounts\nstart belay on the host", a.root)
			}
			if manifests != "" {
				// The root remembers it for commands that start elsewhere.
				manifests, err = filepath.Abs(manifests)
				if err != nil {
					return err
				}
			}
			if cmd.Flags().Changed("manifests") {
				options.Manifests = &manifests
			}
			if trashTime < 0 {
				return usagef("--trash-time is %s; give a duration such as 72h, or 0 to turn the trash off", trashTime)
			}
			if cmd.Flags().Changed("trash-time") {
				options.TrashTime = &trashTime
			}
			if options.Audit < minAudit {
				return usagef("--audit is %s; give %s or more", options.Audit, minAudit)
			}
			if err := joining.apply(cmd, a.root, &options.Settings); err != nil {
				return err
			}
			options.Root = a.root
			options.Log = a.logger(format, level)
			for _, extra := range extras {
				if err := extra.prepare(cmd, &options); err != nil {
					return err
				}
			}
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			err = connect.Serve(ctx, options)
			if ctx.Err() != nil && errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node", "", "`NAME` of this node (default: as last time, or the host's name)")
	flags.StringVar(&options.Cluster, "cluster", "", "`NAME` of the cluster, for a new root only (default: random)")
	flags.StringVar(&manifests, "manifests", "", "`DIR` of manifests to follow; an empty value stops following it (default: as last time)")
	flags.DurationVar(&options.Audit, "audit", time.Minute, "how often to check for changes that raise no event, such as a mount that has died")
	flags.DurationVar(&trashTime, "trash-time", 0, "how long a destroyed dir or disk volume can be brought back; 0 turns the trash off (default: as last time, or 24h)")
	joining.addFlags(cmd, &options.Settings)
	for _, extra := range extras {
		extra.addFlags(cmd)
	}
	flags.Var(oneOf(&format, "text", "json"), "log-format", "format of the log, on standard error")
	flags.Var(oneOf(&level, "debug", "info", "warn", "error"), "log-level", "lowest level that is logged")
	return cmd
}

func (a *app) logger(format, level string) *slog.Logger {
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	options := &slog.HandlerOptions{Level: levels[level], ReplaceAttr: scrub.Attr}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(jsonCleaner{a.stderr}, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}
