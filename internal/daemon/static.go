package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/belay-storage/belay/internal/daemon/manifestdir"
)

// staticFile is what the watched directory's source remembers.
const staticFile = "manifests.json"

// startStatic follows the watched directory, or lets go of one that was dropped.
func (d *Daemon) startStatic(ctx context.Context) {
	config := manifestdir.Config{
		Dir: d.identity.Manifests, Node: d.identity.Node, State: filepath.Join(d.path, staticFile),
		Log: d.config.Log, Target: d.service,
	}
	d.static = manifestdir.New(config)
	_, err := os.Lstat(config.State)
	switch {
	case config.Dir == "" && d.config.Manifests == nil && errors.Is(err, fs.ErrNotExist):
		// There never was one, so the store need not be read.
	case d.config.Mode == Serve:
		d.background.Go(func() { d.static.Run(d.ctx) })
	case d.config.Mode == Once:
		d.static.Once(ctx)
	}
}
