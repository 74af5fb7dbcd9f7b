package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/session"
)

type systemdFlags struct{}

func (*systemdFlags) addFlags(*cobra.Command) {}

func (*systemdFlags) prepare(*cobra.Command, *session.ServeOptions) error { return nil }
