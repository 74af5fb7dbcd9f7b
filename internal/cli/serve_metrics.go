package cli

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/daemon/connect"
	"github.com/belay-storage/belay/internal/daemon/metrics"
)

type metricsFlags struct{ address string }

func (f *metricsFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.address, "metrics", "", "serve Prometheus metrics at `ADDR`/metrics and health at ADDR/healthz, such as 127.0.0.1:9476")
}

func (f *metricsFlags) prepare(_ *cobra.Command, options *connect.ServeOptions) error {
	if f.address == "" {
		return nil
	}
	listener, err := listenForMetrics(f.address)
	if err != nil {
		return err
	}
	built := version()
	options.Metrics = metrics.NewNode(built.Version, built.Commit)
	options.Companions = append(options.Companions, func(_ context.Context, served connect.Served) (func(), error) {
		served.Log.Info("serving metrics", "address", listener.Addr().String())
		return options.Metrics.Serve(listener, served.Daemon), nil
	})
	return nil
}

func listenForMetrics(address string) (net.Listener, error) {
	listener, err := metrics.Listen(address)
	switch {
	case errors.Is(err, metrics.ErrAddress):
		return nil, usagef("--metrics: %w", err)
	case err != nil:
		return nil, fmt.Errorf("--metrics: %w", err)
	default:
		return listener, nil
	}
}
