package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/internal/cli/settings"
	"github.com/belay-storage/belay/internal/manifest/spelling"
)

const rootVariable = "BELAY_ROOT"

// rootless commands work on any host, whatever the state of its settings.
var rootless = []string{"belay", "completion", "doctor", "gc", "help", "manual", "mounts", "rm", "version"}

func variableOf(flag *pflag.Flag) string {
	return "BELAY_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// settable returns the flags of serve that a variable can give, by variable.
func settable(serve *cobra.Command) map[string]*pflag.Flag {
	flags := map[string]*pflag.Flag{rootVariable: serve.Root().PersistentFlags().Lookup("root")}
	serve.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" {
			flags[variableOf(flag)] = flag
		}
	})
	return flags
}

// applySettings gives the flags that the command line left out their values
// from the environment or the settings file: --root, and all those of serve.
func (a *app) applySettings(cmd *cobra.Command) error {
	root, serving := cmd.Root().PersistentFlags().Lookup("root"), cmd.Name() == "serve"
	flags := map[string]*pflag.Flag{rootVariable: root}
	if serving {
		flags = settable(cmd)
	}
	var file []settings.Setting
	if serving || !root.Changed && os.Getenv(rootVariable) == "" {
		var err error
		file, err = settings.Read(a.settingsFile)
		if err != nil && !isRootless(cmd) {
			return usageError{err}
		}
	}
	variables := slices.Sorted(maps.Keys(flags))
	for _, s := range file {
		switch {
		case serving && flags[s.Name] == nil:
			return usagef("%s: there is no such setting%s\nthe settings are %s", s, suggestVariable(s.Name, variables), strings.Join(variables, ", "))
		case s.Name == rootVariable && s.Value != "" && !filepath.IsAbs(s.Value) && !isRootless(cmd):
			return usagef("%s is %q; give an absolute path", s, s.Value)
		}
	}
	a.origins = map[string]settings.Setting{}
	for _, variable := range variables {
		flag := flags[variable]
		s, ok := settings.Lookup(variable, file)
		if !ok || flag.Changed {
			continue
		}
		if err := flag.Value.Set(s.Value); err != nil {
			return usagef("%s is %q: %w", s, s.Value, expectation(flag, err))
		}
		// Completion would take a changed flag for one that was typed.
		flag.Changed = serving
		a.origins["--"+flag.Name] = s
	}
	return nil
}

func isRootless(cmd *cobra.Command) bool {
	for cmd.HasParent() && cmd.Parent().HasParent() {
		cmd = cmd.Parent()
	}
	return slices.Contains(rootless, cmd.Name())
}

func suggestVariable(name string, variables []string) string {
	near := slices.MinFunc(variables, func(x, y string) int { return spelling.Distance(name, x) - spelling.Distance(name, y) })
	if spelling.Distance(name, near) > 2 {
		return ""
	}
	return "; did you mean " + near + "?"
}

// expectation replaces the words of Go's parsers with what is accepted.
func expectation(flag *pflag.Flag, err error) error {
	switch flag.Value.Type() {
	case "bool":
		return errors.New("give true or false")
	case "duration":
		return errors.New("give a duration such as 30s or 5m")
	default:
		return err
	}
}

// withOrigins adds where each flag that an error names was set, if that was not
// on the command line.
func (a *app) withOrigins(err error) error {
	words := strings.FieldsFunc(err.Error(), func(r rune) bool { return r != '-' && !unicode.IsLetter(r) })
	for _, flag := range slices.Sorted(maps.Keys(a.origins)) {
		if slices.Contains(words, flag) {
			err = fmt.Errorf("%w\n%s is set by %s", err, flag, a.origins[flag])
		}
	}
	return err
}
