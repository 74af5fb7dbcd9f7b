package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/belay-storage/belay/internal/front/docker"
	"github.com/belay-storage/belay/internal/linux/fspath"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/tools/gc"
	"github.com/belay-storage/belay/rmtree"
)

const eraseLine = "\r\x1b[K"

var errInterrupted = errors.New("interrupted; run it again to finish")

func (a *app) rmCommand() *cobra.Command {
	var options gc.RemoveOptions
	var force, noScan bool
	cmd := &cobra.Command{
		Use:   "rm [-rf] [--unmount] [--dry-run] PATH...",
		Short: "Delete directory trees, and nothing that is mounted in them",
		Long: `Delete each PATH and all beneath it, without entering a mount or following a symlink.

It keeps mount points in any mount namespace, the sources of bind mounts, and the files that
--unmount uncovers. It keeps belay's volumes too, unless PATH is their root and it has been drained.
It names each thing that it keeps, says why, and exits with 1.
It needs no daemon, and only --unmount needs root.`,
		Example: `  belay rm -rf /srv/builds/1041
  belay rm --unmount --dry-run /srv/chroot`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 && !force {
				return usagef("rm needs a PATH")
			}
			for _, path := range paths {
				if err := gc.CheckPath(path); err != nil {
					return usagef("refusing to remove %q: %w", path, err)
				}
			}
			if noScan {
				options.Scan = rmtree.ScanNone
			}
			return a.remove(cmd.Context(), paths, options, force)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.Unmount, "unmount", false, "first unmount what is mounted in the tree, deepest first and never lazily")
	flags.BoolVar(&options.DryRun, "dry-run", false, "change nothing, and say what would happen")
	flags.BoolVar(&noScan, "no-scan", false, "do not keep the mount points of other namespaces, or the sources of bind mounts")
	flags.BoolVarP(&force, "force", "f", false, "ignore a PATH that does not exist; this overrides no safety check")
	flags.BoolP("recursive", "r", false, "accepted for compatibility with rm; deletion is always recursive")
	flags.BoolP("Recursive", "R", false, "")
	flags.Bool("one-file-system", false, "")
	flags.Lookup("Recursive").Hidden, flags.Lookup("one-file-system").Hidden = true, true
	return cmd
}

func (a *app) remove(ctx context.Context, paths []string, options gc.RemoveOptions, force bool) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	if terminalSize(a.stderr) != nil {
		options.Progress = func(so rmtree.Result) {
			fmt.Fprintf(a.stderr, "%s%d files, %d directories", eraseLine, so.Files, so.Dirs)
		}
	}
	report := struct {
		Items  []gc.Removal `json:"items"`
		DryRun bool         `json:"dryRun,omitempty"`
	}{Items: []gc.Removal{}, DryRun: options.DryRun}
	var failure error
	for _, path := range paths {
		holdsPlugin := holdsPluginRoot(path)
		removal, err := gc.Remove(ctx, path, options)
		if options.Progress != nil {
			fmt.Fprint(a.stderr, eraseLine)
		}
		report.Items = append(report.Items, removal)
		if holdsPlugin && err == nil && len(removal.Kept) == 0 && removal.Dirs > 0 && !options.DryRun {
			a.removePluginSocket()
		}
		if ctx.Err() != nil {
			err = errInterrupted
		}
		if err == nil && !force && removal.Files+removal.Dirs == 0 && len(removal.Kept)+len(removal.Unmounted) == 0 {
			a.say("belay: %s does not exist", path)
		} else if a.output == "" {
			err = errors.Join(err, a.showRemoval(removal, options.DryRun))
		}
		if err != nil {
			failure = err
			break
		}
		if len(removal.Kept) > 0 {
			failure = exitStatus(exitNotDone)
		}
	}
	if err := a.print(report, func() error { return nil }); err != nil {
		return err
	}
	return failure
}

// holdsPluginRoot reports whether a tree has the root that Docker's plugin was last
// served from. It does not touch the tree, which may be a mount that hangs.
func holdsPluginRoot(path string) bool {
	root := docker.ServedRoot(docker.DefaultSocket)
	if root == "" {
		return false
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return false
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	return err == nil && fspath.Contains(filepath.Join(parent, filepath.Base(path)), root)
}

// removePluginSocket is for a root that the user has deleted. One that is merely missing
// may be on a disk that returns, and Docker must go on waiting for that.
func (a *app) removePluginSocket() {
	if err := docker.RemoveSocket(docker.DefaultSocket); err != nil {
		a.say("belay: %s was not removed: %v", docker.DefaultSocket, err)
		return
	}
	a.say("belay: removed the plugin's socket %s; restart a dockerd that has used it, so that it forgets the plugin", docker.DefaultSocket)
}

func (a *app) showRemoval(removal gc.Removal, dryRun bool) error {
	for _, kept := range removal.Kept {
		a.say("belay: %s", kept.Message)
	}
	if err := a.showUnmounted(removal.Unmounted, dryRun); err != nil || !dryRun {
		return err
	}
	return a.line("would remove %d files and %d directories of %s", removal.Files, removal.Dirs, removal.Path)
}

func (a *app) showUnmounted(paths []string, dryRun bool) error {
	verb := "unmounted"
	if dryRun {
		verb = "would unmount"
	}
	for _, path := range paths {
		if err := a.line("%s %s", verb, path); err != nil {
			return err
		}
	}
	return nil
}
