package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/store/local/bolt"
)

// withRoot works on the root's own files. No daemon opens a root that may be a
// copy, so there is no API to ask.
func (a *app) withRoot(work func(*root.Root) error) error {
	locked, err := root.Lock(a.root, false)
	if errors.Is(err, root.ErrLocked) {
		return fmt.Errorf("%w; stop belay serve, and run this again as root or with sudo", err)
	}
	if err != nil {
		return err
	}
	defer locked.Unlock()
	return work(locked)
}

func (a *app) movedCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "moved",
		Short: "Declare that this root was moved here from another machine",
		Long: `Declare that this root was moved here from another machine, which will not run it again.

The root keeps its name, objects and volumes. Each CSI volume is detached from the old machine and
attached to this one. Run this while belay serve is stopped.`,
		Example: "  belay node moved",
		Args:    takes(0, 0, "no arguments"),
		RunE: func(*cobra.Command, []string) error {
			return a.withRoot(func(r *root.Root) error {
				switch changed, err := r.Moved(); {
				case err != nil:
					return err
				case changed:
					a.say("%s now belongs to this machine; start belay serve", r.Path)
				default:
					a.say("%s already belongs to this machine", r.Path)
				}
				return nil
			})
		},
	}
}

func (a *app) copiedCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "copied",
		Short: "Turn a copied root, such as one from a machine image, into a new one",
		Long: `Turn a copied root, such as one from a machine image, into a new one.

Its name, sources, objects and records are set aside, so it cannot reach the original's CSI volumes.
It keeps its own copy of the data of dir and disk volumes. Run this while belay serve is stopped.`,
		Example: "  belay node copied",
		Args:    takes(0, 0, "no arguments"),
		RunE: func(*cobra.Command, []string) error {
			return a.withRoot(func(r *root.Root) error {
				aside, err := r.Copied(force)
				if err != nil {
					return err
				}
				a.say("%s is now a new root; the original's secrets and key are erased, and its records are in %s, which you can delete with belay rm -r", r.Path, aside)
				return bolt.EraseSetAside(r.Path)
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "do it even if the root does not look like a copy, as when preparing an image")
	return cmd
}
