package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manualCommand is for packaging. Cobra's own generator would link a Markdown renderer.
func (a *app) manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "manual DIR",
		Short:   "Write a man page for each command",
		Example: "  belay manual /usr/local/share/man/man8",
		Hidden:  true,
		Args:    takes(1, 1, "a DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			err := os.MkdirAll(args[0], 0o755)
			if err != nil {
				return err
			}
			walk(cmd.Root(), func(cmd *cobra.Command) {
				if hasPage(cmd) {
					err = errors.Join(err, os.WriteFile(filepath.Join(args[0], pageName(cmd)+".8"), []byte(manPage(cmd)), 0o644))
				}
			})
			return err
		},
	}
}

func hasPage(cmd *cobra.Command) bool {
	return !cmd.HasParent() || cmd.IsAvailableCommand() && cmd.Parent().Name() != "completion"
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

type roff struct{ strings.Builder }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "…", "...", "\n.", "\n\\&.")

// add writes a request, and the text that follows it.
func (r *roff) add(request, text string) {
	r.WriteString(request + roffEscapes.Replace("\n"+text) + "\n")
}

func (r *roff) item(term, text string) {
	fmt.Fprintf(r, ".TP\n\\fB%s\\fR", roffEscapes.Replace(term))
	r.add("", text)
}

func manPage(cmd *cobra.Command) string {
	var r roff
	fmt.Fprintf(&r, ".TH %s 8 \"\" \"belay %s\" \"System Manager's Manual\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)), version().Version)
	r.add(".SH NAME", pageName(cmd)+" - "+cmd.Short)
	synopsis := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		synopsis = cmd.CommandPath() + " COMMAND [flags]"
	}
	r.add(".SH SYNOPSIS", synopsis)
	r.WriteString(".SH DESCRIPTION\n")
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), "\n\n") {
		r.add(".PP", paragraph)
	}
	if cmd.HasAvailableSubCommands() {
		r.WriteString(".SH COMMANDS\n")
	}
	for _, sub := range cmd.Commands() {
		switch {
		case hasPage(sub):
			r.item(sub.Name(), sub.Short+". See "+pageName(sub)+"(8).")
		case sub.IsAvailableCommand():
			r.item(sub.Name(), sub.Short+".")
		}
	}
	r.WriteString(".SH OPTIONS\n")
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) { r.option(cmd, flag) })
	}
	r.WriteString(".SH FILES\n")
	r.item("/etc/default/belay", "NAME=VALUE lines that set BELAY_ROOT and the variables of belay-serve(8), or the file that BELAY_SETTINGS names. "+
		"A flag beats the environment, which beats this file.")
	r.add(".SH EXAMPLES\n.nf", cmd.Example)
	r.WriteString(".fi\n")
	if cmd.HasParent() {
		r.add(".SH SEE ALSO", pageName(cmd.Parent())+"(8)")
	}
	return r.String()
}

func (r *roff) option(cmd *cobra.Command, flag *pflag.Flag) {
	if flag.Hidden {
		return
	}
	value, usage := pflag.UnquoteUsage(flag)
	term := strings.TrimSpace("--" + flag.Name + " " + value)
	if flag.Shorthand != "" {
		term = "-" + flag.Shorthand + ", " + term
	}
	switch flag.DefValue {
	case "", "false", "0", "0s", "[]":
	default:
		usage += " (default " + flag.DefValue + ")"
	}
	if cmd.Name() == "serve" && cmd.LocalFlags().Lookup(flag.Name) != nil {
		usage += "; also " + variableOf(flag)
	}
	r.item(term, usage)
}
