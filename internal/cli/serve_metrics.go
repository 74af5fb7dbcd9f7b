package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/session"
)

type metricsFlags struct{}

func (*metricsFlags) addFlags(*cobra.Command) {}

func (*metricsFlags) prepare(*cobra.Command, *session.ServeOptions) error { return nil }
