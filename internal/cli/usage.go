package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/manifest/spelling"
	"github.com/belay-storage/belay/internal/manifest/validate"
)

// usageError is a command line that is wrong whatever the state of the machine.
type usageError struct{ error }

// usagef returns an error that exits with 2 and points to the command's help.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// takes accepts from least to most arguments; what describes them.
func takes(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("%s needs %s", cmd.Name(), what)
		case len(args) > most:
			return usagef("unexpected argument %q: %s takes %s", args[most], cmd.Name(), what)
		case slices.Contains(args, ""):
			return usagef("an argument is empty: %s takes %s", cmd.Name(), what)
		default:
			return nil
		}
	}
}

// checkRef refuses a name that no object could have.
func checkRef(ref api.Ref) error {
	var refusal *api.Error
	if errors.As(validate.Ref(ref), &refusal) {
		return usagef("bad %s: %s", cmp.Or(strings.TrimPrefix(refusal.Field, "metadata."), "name"), refusal.Message)
	}
	return nil
}

// group makes a command that only holds others refuse to run by itself. Left
// alone, cobra prints its help and exits with 0 whatever follows it.
func group(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknownCommand(cmd, args[0])
		}
		fmt.Fprint(cmd.ErrOrStderr(), cmd.UsageString())
		return exitStatus(exitUsage)
	}
	return cmd
}

func unknownCommand(parent *cobra.Command, name string) error {
	var names []string
	hint := ""
	for _, sub := range parent.Commands() {
		if !sub.IsAvailableCommand() {
			continue
		}
		names = append(names, sub.Name())
		if slices.Contains(sub.SuggestFor, name) {
			hint = didYouMean(sub.Name())
		}
		if slices.ContainsFunc(sub.Commands(), func(below *cobra.Command) bool { return below.Name() == name }) {
			hint = cmp.Or(hint, didYouMean(sub.Name()+" "+name))
		}
	}
	return usagef("unknown command %q%s\nthe commands are %s", name, cmp.Or(hint, suggest(name, names)), strings.Join(names, ", "))
}

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Explain a command",
		Example: "  belay help volume create",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return usageError{err}
			}
			if len(rest) > 0 {
				return unknownCommand(topic, rest[0])
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

// plainTypes says what the flags take whose own errors speak of Go.
var plainTypes = map[string]string{
	"bool":        "true or false",
	"int":         "a whole number",
	"duration":    "a duration such as 30s or 5m",
	"stringSlice": "a list with commas between its items",
}

func explainFlag(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if accepted := plainTypes[invalid.GetFlag().Value.Type()]; accepted != "" {
			return usagef("--%s is %s, not %q", invalid.GetFlag().Name, accepted, invalid.GetValue())
		}
	}
	if missing, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		value, _ := pflag.UnquoteUsage(missing.GetFlag())
		return usagef("--%s needs a value: %s", missing.GetFlag().Name, value)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	// The flags of a mistyped command are not the mistake to report.
	if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
		return unknownCommand(cmd, cmd.Flags().Arg(0))
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, "--"+flag.Name)
		}
	})
	// Several letters after one dash may be a long flag that lacks its other.
	typed, hint := cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), ""
	if len(typed) > 1 {
		hint = suggest("--"+typed, names)
	}
	return usagef("%w%s\nthe flags are %s", err, hint, strings.Join(names, ", "))
}

func didYouMean(word string) string { return fmt.Sprintf("; did you mean %q?", word) }

// suggest returns a question that names the choice nearest to word, or nothing
// if none is near.
func suggest(word string, choices []string) string {
	best, least := "", 3
	for _, choice := range choices {
		edits := spelling.Distance(strings.ToLower(word), choice)
		if len(word) > 2 && strings.HasPrefix(choice, word) {
			edits = 1
		}
		if edits < least && edits < len(choice) {
			best, least = choice, edits
		}
	}
	if best == "" {
		return ""
	}
	return didYouMean(best)
}

// choice is a flag that takes one of a few words.
type choice struct {
	value    *string
	accepted []string
}

func oneOf(value *string, accepted ...string) choice { return choice{value, accepted} }

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.accepted, "|") }

func (c choice) Set(value string) error {
	if !slices.Contains(c.accepted, value) {
		return fmt.Errorf("give one of %s", strings.Join(c.accepted, ", "))
	}
	*c.value = value
	return nil
}
