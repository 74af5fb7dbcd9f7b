// Package cli is belay's command line.
//
// Data goes to standard output and messages to standard error, both through
// the methods of app, which keep terminal escapes out of them. A command that
// returns an error exits with 1; see usagef and exitStatus for the others.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/cli/settings"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/scrub"
	"github.com/belay-storage/belay/internal/daemon/connect"
)

const (
	exitNotDone = 1
	exitUsage   = 2
)

// app is what every command shares: its streams and the global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	change, read   opener
	// quiet is how long a change may take before its progress is shown.
	quiet time.Duration
	// settingsFile is empty for none. origins has the flags that a variable set.
	settingsFile string
	origins      map[string]settings.Setting

	root      string
	namespace string
	// output is empty for text that people read.
	output string
	// wide asks for more columns in that text.
	wide bool
}

// Main runs the command that the process's arguments name, and returns its
// exit status.
func Main() int {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, change: outsideRunOnly(connect.Change), read: outsideRunOnly(connect.Read), quiet: quietStart}
	a.settingsFile = settings.Path()
	return a.execute(context.Background(), os.Args[1:])
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.applyCommand(),
		a.deleteCommand(),
		a.getCommand(),
		a.describeCommand(),
		a.pathCommand(),
		a.dfCommand(),
		a.runCommand(),
		a.volumeCommand(),
		a.serveCommand(),
		a.nodeCommand(),
		a.clusterCommand(),
		a.rmCommand(),
		a.gcCommand(),
		a.mountsCommand(),
		a.doctorCommand(),
		a.versionCommand(),
		a.manualCommand(),
	}
}

func (a *app) rootCommand() *cobra.Command {
	root := group(&cobra.Command{
		Use:   "belay",
		Short: "Give workloads their volumes and take them away again, safely through any crash",
		Long: `belay gives workloads their volumes and takes them away again, safely through any crash.

Exit status: 0 done, 1 not done, 2 wrong usage. "belay run" exits with its command's status.`,
		Example: `  belay run -v notes:/mnt/notes -- sh -c 'date >> /mnt/notes/log'
  belay apply -f db.yaml
  belay get workloads`,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.checkGlobals,
	})
	// cobra's own --version would take a template; see packaging/build.
	wantsVersion, usage := root.Flags().Bool("version", false, "print the version"), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if !*wantsVersion {
			return usage(cmd, args)
		}
		_, err := fmt.Fprintln(a.stdout, version())
		return err
	}
	root.SetFlagErrorFunc(explainFlag)

	flags := root.PersistentFlags()
	flags.StringVar(&a.root, "root", layout.DefaultRoot, "`DIR` where belay keeps its state and volumes; also BELAY_ROOT, in the environment or /etc/default/belay")
	flags.StringVarP(&a.namespace, "namespace", "n", api.DefaultNamespace, "`NAMESPACE` of workloads, claims, secrets and config maps")
	flags.VarP(oneOf(&a.output, "json", "yaml", "wide", asManifest), "output", "o", "print data in this format")
	root.AddCommand(a.commands()...)
	return root
}

func (a *app) checkGlobals(cmd *cobra.Command, _ []string) error {
	if err := a.applySettings(cmd); err != nil {
		return err
	}
	if a.output == "wide" {
		a.output, a.wide = "", true
	}
	if a.wide && cmd.Name() != "get" {
		return usagef("-o wide is only for belay get; give json or yaml, or leave it out")
	}
	if a.root == "" {
		return usagef("--root is empty; give a directory, or leave the flag out")
	}
	if a.output == asManifest && cmd.Name() != "get" {
		return usagef("-o manifest is for `belay get`; use -o json or -o yaml")
	}
	// A namespace can only be checked as part of a reference, so any name will do.
	return checkRef(a.ref(api.KindClaim, "any"))
}

func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...))
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetHelpCommand(helpCommand())
	a.addCompletions(root)
	started := false
	prepare(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	var status exitStatus
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case !started || errors.As(err, new(usageError)):
		a.report(a.withOrigins(err))
		a.say("  see `%s --help`", cmd.CommandPath())
		return exitUsage
	default:
		a.report(a.withOrigins(err))
		return exitNotDone
	}
}

// prepare makes every command note that it has started: whatever cobra refuses
// before then is wrong usage.
func prepare(cmd *cobra.Command, started *bool) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		group(cmd)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

// report prints an error. Its further lines are indented, so that text from a
// driver cannot pass for a message of belay's.
func (a *app) report(err error) {
	lines := strings.Split(strings.TrimRight(scrub.Text(err.Error()), "\n"), "\n")
	a.say("belay: %s", lines[0])
	for _, line := range lines[1:] {
		a.say("  %s", strings.TrimPrefix(line, "  "))
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 && !strings.Contains(err.Error(), "sudo") {
		a.say("  this needs more rights than you have; run it as root, for example with sudo")
	}
}

// exitStatus ends a command with that status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// interruptible returns a context that SIGINT or SIGTERM cancels. A second
// signal ends the process at once.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
