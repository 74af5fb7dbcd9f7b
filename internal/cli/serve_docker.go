package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/session"
)

type dockerFlags struct{}

func (*dockerFlags) addFlags(*cobra.Command) {}

func (*dockerFlags) prepare(*cobra.Command, *session.ServeOptions) error { return nil }
