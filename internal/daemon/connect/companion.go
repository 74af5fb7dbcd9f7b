package connect

import (
	"context"
	"log/slog"

	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/daemon"
)

// Companion starts something that runs beside a serving daemon, and returns once
// that is at work. Its stop is called while the daemon still answers.
type Companion func(context.Context, Served) (stop func(), err error)

// Served is a daemon whose API is up.
type Served struct {
	// Root is the directory's real path.
	Root   string
	Log    *slog.Logger
	Daemon *daemon.Daemon
	Client *client.Client
}
