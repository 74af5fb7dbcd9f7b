package cli

import (
	"cmp"
	"context"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

func (a *app) nodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Drain, fence or forget a node, or say that its root was moved or copied",
		Example: `  belay node drain
  belay node fence db2`,
	}
	fence := func(c *client.Client, ctx context.Context, name string) (api.Ref, error) {
		return c.FenceNode(ctx, name, operator())
	}
	cmd.AddCommand(
		a.nodeAction((*client.Client).DrainNode, api.Drained, &cobra.Command{
			Use:   "drain [NAME]",
			Short: "Release all of a node's volumes, and wait for the detaches",
			Long: `Release all of a node's volumes, and wait for the detaches. NAME defaults to this node.

Its workloads stay declared, and keep their emptyDirs. Stop the workloads' processes
before the drain, and the drivers after it.`,
			Example: "  belay node drain\n  belay node drain db2 --timeout 10m",
			Args:    takes(0, 1, "at most one NAME"),
		}),
		a.nodeAction((*client.Client).ResumeNode, api.Resumed, &cobra.Command{
			Use:     "resume [NAME]",
			Short:   "Let a drained or fenced node have volumes again",
			Example: "  belay node resume db2",
			Args:    takes(0, 1, "at most one NAME"),
		}),
		a.nodeAction(fence, api.Fenced, &cobra.Command{
			Use:   "fence NAME",
			Short: "Declare that a node is powered off, so that its volumes are detached",
			Long: `Declare that a node is powered off, so that its volumes are detached and can move.

Make sure that the node really is off. belay cannot tell that from a node that has lost its network,
or whose belay is stopped. If the node is still running, a volume can get two writers.

belay refuses to fence a node that is still in touch with the store, and first waits for the node's
lease to run out. When a fenced node returns, it releases all its volumes and deletes its emptyDirs.`,
			Example: "  belay node fence db2",
			Args:    takes(1, 1, "the NAME of the node that is off"),
		}),
		a.nodeAction((*client.Client).ForgetNode, api.Forgotten, &cobra.Command{
			Use:     "forget NAME",
			Short:   "Remove a drained or fenced node, and free its name",
			Example: "  belay node forget db2",
			Args:    takes(1, 1, "the NAME of the node"),
		}),
		a.movedCommand(), a.copiedCommand(),
	)
	return cmd
}

// nodeAction completes a command that acts on one node.
func (a *app) nodeAction(act func(*client.Client, context.Context, string) (api.Ref, error), action api.Action, cmd *cobra.Command) *cobra.Command {
	r := request{await: (*client.Client).WaitDrained}
	r.timeout = timeout(defaultTimeout)
	if action == api.Drained || action == api.Fenced {
		r.addFlags(cmd, "its volumes are detached")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := append(args, "")[0]
		if len(args) > 0 {
			if err := checkRef(api.Ref{Kind: api.KindNode, Name: name}); err != nil {
				return err
			}
		}
		r.store = func(ctx context.Context, c *client.Client, _ bool) ([]api.Change, error) {
			node, err := act(c, ctx, name)
			return []api.Change{{Ref: node, Action: action}}, err
		}
		return a.submit(cmd.Context(), r)
	}
	return cmd
}

// operator names whoever gave the command.
func operator() string {
	name := "an operator"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return cmp.Or(os.Getenv("SUDO_USER"), name)
}
