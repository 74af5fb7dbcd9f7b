package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemon/connect"
	"github.com/belay-storage/belay/internal/front/docker"
)

type dockerFlags struct {
	on     bool
	socket string
}

func (f *dockerFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.on, "docker", false, "be a volume plugin named belay, for Docker and Podman")
	cmd.Flags().StringVar(&f.socket, "docker-socket", docker.DefaultSocket, "`PATH` of the plugin's socket, with --docker")
}

func (f *dockerFlags) prepare(cmd *cobra.Command, options *connect.ServeOptions) error {
	const longest = len(unix.RawSockaddrUnix{}.Path) - 1
	switch {
	case !f.on && cmd.Flags().Changed("docker-socket"):
		return usagef("--docker-socket is %q, but there is no plugin without --docker; give both, or neither", f.socket)
	case !f.on:
		return nil
	case !filepath.IsAbs(f.socket) || len(f.socket) > longest:
		return usagef("--docker-socket is %q; give an absolute path of at most %d bytes, such as %s", f.socket, longest, docker.DefaultSocket)
	}
	options.Companions = append(options.Companions, func(ctx context.Context, served connect.Served) (func(), error) {
		return docker.Start(ctx, docker.Config{
			Socket: f.socket, Root: served.Root, Audit: options.Audit, Client: served.Client, Log: served.Log,
		})
	})
	return nil
}
