package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/front/run"
)

// runQuiet is how long `belay run` waits before it shows progress, since standard error
// belongs to its command.
const runQuiet = time.Second

func (a *app) runCommand() *cobra.Command {
	var options run.Options
	var volumes []string
	var claim claimFlags
	var limit timeout
	cmd := &cobra.Command{
		Use:   "run [-v NAME:PATH[:ro]]... [--pod NAME] -- COMMAND...",
		Short: "Run a command with volumes, in a mount namespace of its own",
		Long: `Run a command with volumes, in a mount namespace of its own.

-v mounts the claim NAME at PATH, and makes PATH if it is missing. If the claim does not exist, belay
creates it and says so. With :ro, a missing claim is an error. The volumes are released once the last
process in the namespace has ended, and their data is kept. --pod adds the mounts of a workload that
you have applied, and does not change that workload.

The exit status is the command's own. It is 128 plus the signal's number if a signal ended the
command, 126 if it could not be run, and 127 if it was not found.`,
		Example: `  belay run -v notes:/mnt/notes -- sh -c 'date >> /mnt/notes/log'
  belay run -v db:/srv/db --class disk --size 10Gi -- df -h /srv/db
  belay run --pod web --container app -- ./server`,
		SuggestFor: []string{"exec"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case len(args) == 0:
				return usagef("run needs a COMMAND, after --")
			case cmd.Flags().Changed("pod") && options.Pod == "":
				return usagef("--pod is empty; give the name of a workload")
			case options.Container != "" && options.Pod == "":
				return usagef("--container picks among the mounts of --pod, which is missing")
			case len(volumes) == 0 && claim.given():
				return usagef("--class, --size, --access and --owner describe the claims that -v makes, and there is no -v")
			}
			options.Volumes, err = parseVolumes(volumes)
			if err != nil {
				return err
			}
			options.Root, options.Namespace, options.Command = a.root, a.namespace, args
			options.Claim, options.Annotations, options.CheckClaim = claim.spec(), claim.annotations(), claim.checkClass
			options.Report = a.report
			options.Creating = func(ref api.Ref) { a.say("belay: creating %s, which did not exist", ref) }
			options.Converge = func(ctx context.Context, work run.Work) error { return a.converge(ctx, limit, runQuiet, work) }
			return exitStatus(run.Run(cmd.Context(), options))
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVarP(&volumes, "volume", "v", nil, "mount a claim, given as `NAME:PATH[:ro]`; may be repeated")
	flags.StringVar(&options.Pod, "pod", "", "use the mounts of the workload of this `NAME`")
	flags.StringVar(&options.Container, "container", "", "use only the mounts of the pod's container of this `NAME`")
	claim.addFlags(cmd)
	limit.addFlag(cmd)
	return cmd
}

// parseVolumes returns mounts in which Volume names a claim.
func parseVolumes(texts []string) ([]api.Mount, error) {
	var mounts []api.Mount
	for _, text := range texts {
		mount, err := parseVolume(text)
		if err == nil && slices.ContainsFunc(mounts, func(m api.Mount) bool { return m.Path == mount.Path }) {
			err = fmt.Errorf("another -v mounts at %s too", mount.Path)
		}
		if err != nil {
			return nil, usagef("-v %q: %w", text, err)
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func parseVolume(text string) (api.Mount, error) {
	parts := strings.Split(text, ":")
	switch {
	case len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, ""):
		return api.Mount{}, errors.New("give NAME:PATH or NAME:PATH:ro")
	case len(parts) == 3 && parts[2] != "ro" && parts[2] != "rw":
		return api.Mount{}, fmt.Errorf("unknown option %q; give ro or rw", parts[2])
	case strings.Contains(parts[0], "/"):
		return api.Mount{}, errors.New("NAME is a claim, not a directory; for that, apply a Pod with a hostPath volume and use --pod")
	}
	path, err := filepath.Abs(parts[1])
	if err != nil {
		return api.Mount{}, err
	}
	if path == "/" {
		return api.Mount{}, errors.New("a volume cannot be mounted at /")
	}
	mount := api.Mount{Volume: parts[0], Path: path, ReadOnly: len(parts) == 3 && parts[2] == "ro"}
	return mount, checkRef(api.Ref{Kind: api.KindClaim, Namespace: api.DefaultNamespace, Name: mount.Volume})
}

// outsideRunOnly keeps a command inside `belay run` from opening the root itself. It
// cannot see the root's mounts from there, and would take them to be gone.
func outsideRunOnly(open opener) opener {
	return func(ctx context.Context, root string, fn func(context.Context, *client.Client) error) error {
		if !run.Inside(root) {
			return open(ctx, root, fn)
		}
		c := client.New(root)
		defer c.Close()
		err := fn(ctx, c)
		if errors.Is(err, client.ErrUnreachable) {
			return fmt.Errorf("%w\ninside `belay run`, which hides belay's mounts, commands need `belay serve` on the host", err)
		}
		return err
	}
}
