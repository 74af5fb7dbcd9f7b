package testdriver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
)

// Main runs the testdriver command on os.Args, and exits.
func Main() { exit(command().Execute()) }

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "testdriver:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func command() *cobra.Command {
	var c Config
	var secrets []string
	root := &cobra.Command{
		Use: "testdriver", Short: "Serve a CSI driver for tests, until killed", Args: cobra.NoArgs,
		SilenceUsage: true, SilenceErrors: true,
		RunE: func(*cobra.Command, []string) error {
			c.Secrets = map[Method]map[string]string{}
			for _, secret := range secrets {
				name, pair, _ := strings.Cut(secret, ":")
				key, value, ok := strings.Cut(pair, "=")
				method := Method(name)
				if !ok || !method.changes() {
					return fmt.Errorf("--secret takes METHOD:KEY=VALUE, with a method such as %s", Stage)
				}
				if c.Secrets[method] == nil {
					c.Secrets[method] = map[string]string{}
				}
				c.Secrets[method][key] = value
			}
			return serve(c.withDefaults())
		},
	}
	shared := root.PersistentFlags()
	shared.StringVar(&c.Backend, "backend", os.Getenv("TESTDRIVER_BACKEND"), "directory of volumes and state ($TESTDRIVER_BACKEND)")
	shared.StringVar(&c.NodeID, "node", DefaultNodeID, "node ID")
	shared.StringVar((*string)(&c.Services), "services", string(Both), "both, node or controller")
	shared.BoolVar(&c.Sync, "sync", false, "make the backend's state survive a power cut")
	flags := root.Flags()
	flags.StringVar(&c.Socket, "socket", strings.TrimPrefix(os.Getenv("CSI_ENDPOINT"), "unix://"), "path to listen at ($CSI_ENDPOINT)")
	flags.StringVar(&c.Name, "name", DefaultName, "driver name")
	flags.StringVar((*string)(&c.Staging), "staging", string(MountAtPath), "where a stage mounts: path, nothing or below")
	flags.BoolVar(&c.NoAttach, "no-attach", false, "have no attach step")
	flags.BoolVar(&c.NoStage, "no-stage", false, "have no stage step")
	flags.BoolVar(&c.NoList, "no-list", false, "do not list volumes")
	flags.BoolVar(&c.NoController, "no-controller", false, "have no controller service anywhere")
	flags.BoolVar(&c.MountGroup, "mount-group", false, "advertise VOLUME_MOUNT_GROUP")
	flags.BoolVar(&c.MultiWriter, "multi-writer", false, "advertise SINGLE_NODE_MULTI_WRITER")
	flags.BoolVar(&c.AttachReadOnly, "attach-read-only", false, "advertise PUBLISH_READONLY")
	flags.BoolVar(&c.IgnoreReadOnly, "ignore-read-only", false, "publish every volume writable")
	flags.BoolVar(&c.ReadOnlyNode, "read-only-node", false, "leave the device of a read-only raw volume writable")
	flags.BoolVar(&c.NeedsMount, "needs-mount", false, "fail a teardown that finds nothing to unmount")
	flags.BoolVar(&c.AnyNode, "any-node", false, "attach to nodes on which no driver has run")
	flags.StringVar((*string)(&c.Expansion), "expansion", "", "where volumes grow: controller, node or both")
	flags.BoolVar(&c.Offline, "offline", false, "grow only volumes that no node has")
	flags.Int64Var(&c.MaxSize, "max-size", 0, "most bytes that a volume grows to")
	flags.Int64Var(&c.MaxVolumes, "max-volumes", 0, "most volumes attached to this node")
	flags.Int64Var(&c.Quota, "quota", 0, "report each volume's use against this many bytes")
	flags.StringVar((*string)(&c.Health), "health", "", "report the lines of BACKEND/health-node and health-controller: by calls or condition")
	flags.IntVar(&c.PageSize, "page-size", 0, "most volumes on a page of a listing")
	flags.StringToStringVar(&c.Topology, "topology", nil, "this node's segments, as KEY=VALUE,...")
	flags.StringArrayVar(&secrets, "secret", nil, "require a secret, as METHOD:KEY=VALUE")
	root.AddCommand(ctl(&c))
	return root
}

func ctl(c *Config) *cobra.Command {
	parent := &cobra.Command{
		Use: "ctl", Short: "Control the driver that --backend, --node and --services name", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	verb := func(use, short string, args cobra.PositionalArgs, run func(args []string) error) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(_ *cobra.Command, args []string) error {
			if c.Backend == "" {
				return fmt.Errorf("ctl %s needs --backend or TESTDRIVER_BACKEND", use)
			}
			return run(args)
		}}
		parent.AddCommand(cmd)
		return cmd
	}
	send := func(o order) error {
		_, err := c.send(o)
		return err
	}
	var asJSON bool
	parent.PersistentFlags().BoolVar(&asJSON, "json", false, "print whole records, one a line")
	show := func(calls []Call, err error) error { return cmp.Or(err, printLines(calls, asJSON)) }

	verb("ready", "Wait until the driver listens", cobra.NoArgs, func([]string) error {
		_, err := c.await(0, nil)
		return err
	})
	injectFlags(verb("inject [METHOD]", "Put a fault in force", cobra.MaximumNArgs(1), nil), send)
	var count int
	verb("stalled", "Wait until calls are stalled, and print them", cobra.NoArgs, func([]string) error {
		return show(c.await(count, nil))
	}).Flags().IntVar(&count, "count", 1, "how many to wait for")
	verb("release", "Withdraw the faults that stall, and let their calls end", cobra.NoArgs, func([]string) error {
		return send(order{Release: true})
	})
	verb("clear", "Withdraw every fault", cobra.NoArgs, func([]string) error { return send(order{Clear: true}) })

	verb("calls [METHOD...]", "Print the record of calls", cobra.ArbitraryArgs, func(args []string) error {
		var methods []Method
		for _, arg := range args {
			methods = append(methods, Method(arg))
		}
		return show(c.backend().calls(ofMethods(methods)))
	})
	verb("violations", "Print the calls that broke the spec, and fail if there are any", cobra.NoArgs, func([]string) error {
		// A mistyped backend must not pass for a clean record.
		if _, err := os.Stat(c.Backend); err != nil {
			return err
		}
		calls, err := c.backend().calls(violating)
		if err := show(calls, err); err != nil || len(calls) == 0 {
			return err
		}
		return fmt.Errorf("%d calls broke the spec", len(calls))
	})
	verb("volumes", "Print each volume, with where it is in use", cobra.NoArgs, func([]string) error {
		volumes, err := c.backend().volumes()
		return cmp.Or(err, printLines(volumes, asJSON))
	})
	verb("dir HANDLE", "Print the path of a volume's data", cobra.ExactArgs(1), func(args []string) error {
		_, err := fmt.Println(c.backend().path(dataDir, args[0]))
		return err
	})
	var k kind
	verb("add HANDLE", "Make a volume for a static PersistentVolume", cobra.ExactArgs(1), func(args []string) error {
		if !slices.Contains([]kind{directory, rawBlock, ext4}, k) {
			return fmt.Errorf("--kind is %q; use directory, block or ext4", k)
		}
		if err := c.backend().prepare(); err != nil {
			return err
		}
		return c.backend().provide(args[0], k)
	}).Flags().StringVar((*string)(&k), "kind", string(directory), "directory, block or ext4")
	verb("lose HANDLE NODE", "Detach a volume behind the caller's back", cobra.ExactArgs(2), func(args []string) error {
		return c.backend().setAttached(args[0], args[1], false)
	})
	verb("foreign HANDLE NODE", "Attach a volume behind the caller's back", cobra.ExactArgs(2), func(args []string) error {
		return c.backend().setAttached(args[0], args[1], true)
	})
	verb("power-off NODE", "Forget what a node has staged and published", cobra.ExactArgs(1), func(args []string) error {
		return c.backend().powerOff(args[0])
	})
	return parent
}

func injectFlags(cmd *cobra.Command, send func(order) error) {
	var f Fault
	var code string
	flags := cmd.Flags()
	flags.StringVar(&f.Volume, "volume", "", "hit only the volume of this handle")
	flags.IntVar(&f.Times, "times", 0, "hit only this many calls")
	flags.BoolVar(&f.After, "after", false, "stall or fail after the work")
	flags.BoolVar(&f.Stall, "stall", false, "stall until released, or the caller has gone")
	flags.BoolVar(&f.Late, "late", false, "stall until released, and land even if the caller has gone")
	flags.BoolVar(&f.Lie, "lie", false, "answer OK and do nothing")
	flags.StringVar(&code, "code", "OK", "fail with this gRPC code, such as Internal")
	flags.StringVar(&f.Message, "message", "", "the failure's message")
	flags.BoolVar(&f.EchoSecrets, "echo-secrets", false, "put the request's secrets in the message")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			f.Method = Method(args[0])
		}
		for f.Code = codes.OK; f.Code <= codes.Unauthenticated; f.Code++ {
			if strings.EqualFold(f.Code.String(), strings.ReplaceAll(code, "_", "")) {
				return send(order{Inject: &f})
			}
		}
		return fmt.Errorf("gRPC has no code %q; use one such as Internal or NotFound", code)
	}
}

func printLines[T fmt.Stringer](items []T, asJSON bool) (err error) {
	for _, item := range items {
		if asJSON {
			err = cmp.Or(err, json.NewEncoder(os.Stdout).Encode(item))
		} else {
			fmt.Println(item)
		}
	}
	return err
}
