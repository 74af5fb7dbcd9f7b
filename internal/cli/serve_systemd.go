package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/cli/systemd"
	"github.com/belay-storage/belay/internal/daemon/connect"
)

// systemdFlags must be the last extra: belay is ready once the others are at work.
type systemdFlags struct{}

func (*systemdFlags) addFlags(*cobra.Command) {}

func (*systemdFlags) prepare(_ *cobra.Command, options *connect.ServeOptions) error {
	manager, err := systemd.Take()
	if manager == nil {
		return err
	}
	options.Companions = append(options.Companions, func(ctx context.Context, served connect.Served) (func(), error) {
		return manager.Ready(ctx, served.Log, served.Daemon.Healthy), nil
	})
	return nil
}
