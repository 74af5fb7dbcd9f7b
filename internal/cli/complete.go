package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// completionTimeout is how long a press of Tab may keep a shell waiting.
const completionTimeout = 3 * time.Second

// lister gives the candidates for a word, given the arguments before it.
type lister func(ctx context.Context, args []string) []string

func fixed(words ...string) lister { return func(context.Context, []string) []string { return words } }

// addCompletions adds the completion command, and teaches the others' arguments
// and flags what they can be.
func (a *app) addCompletions(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	kindAndName := positional(fixed(kindNames()...), a.namesOfKind)
	node := positional(a.names(api.KindNode))
	paths := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	arguments := map[string]cobra.CompletionFunc{
		"get": kindAndName, "describe": kindAndName, "delete": kindAndName,
		"path":       positional(a.names(api.KindWorkload), a.volumesOfWorkload),
		"node drain": node, "node resume": node, "node fence": node, "node forget": node,
		"volume undelete":  positional(a.trashed),
		"volume protect":   positional(a.destroyable),
		"volume unprotect": positional(a.destroyable),
		"volume destroy":   positional(a.destroyable),
		"volume resize":    positional(a.names(api.KindClaim)),
		"volume check":     positional(a.destroyable),
		"volume rename":    positional(a.destroyable),
		"volume accept":    orPath(positional(a.names(api.KindClaim))),
		"volume release":   orPath(positional(a.names(api.KindWorkload))),
		"run":              paths, "rm": paths, "gc": paths, "mounts": paths, "doctor": paths,
	}
	flags := map[string]cobra.CompletionFunc{
		"class":     offer(a.names(api.KindClass)),
		"pod":       offer(a.names(api.KindWorkload)),
		"namespace": offer(a.namespaces),
		"volume":    a.completeMount,
	}
	walk(root, func(cmd *cobra.Command) {
		name := strings.TrimPrefix(cmd.CommandPath(), "belay ")
		if complete, ok := arguments[name]; ok {
			cmd.ValidArgsFunction = complete
		} else if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		if example, ok := completionExamples[name]; ok {
			cmd.Example = "  " + example
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			complete := flags[flag.Name]
			if c, ok := flag.Value.(choice); ok {
				complete = offer(fixed(c.accepted...))
			}
			if complete != nil {
				_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // a command's own comes first
			}
		})
	})
}

var completionExamples = map[string]string{
	"completion":            "source <(belay completion bash)",
	"completion bash":       "source <(belay completion bash)",
	"completion zsh":        "source <(belay completion zsh)",
	"completion fish":       "belay completion fish | source",
	"completion powershell": "belay completion powershell | Out-String | Invoke-Expression",
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

func offer(from lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		// A driver chooses its own name, and the shell would show it unescaped.
		words := slices.DeleteFunc(slices.Clone(from(ctx, args)), func(word string) bool {
			return word == "" || word != clean(word) || !strings.HasPrefix(word, typed)
		})
		slices.Sort(words)
		return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
	}
}

func positional(listers ...lister) cobra.CompletionFunc {
	return offer(func(ctx context.Context, args []string) []string {
		if len(args) >= len(listers) {
			return nil
		}
		return listers[len(args)](ctx, args)
	})
}

// orPath lets the shell offer files where no name matches.
func orPath(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		words, _ := complete(cmd, args, typed)
		return words, cobra.ShellCompDirectiveDefault
	}
}

// completeMount completes the NAME of NAME:PATH.
func (a *app) completeMount(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	words, directive := offer(a.names(api.KindClaim))(cmd, args, typed)
	for i := range words {
		words[i] += ":"
	}
	return words, directive | cobra.ShellCompDirectiveNoSpace
}

// candidates returns nothing on an error, which a shell has no place to show.
func (a *app) candidates(ctx context.Context, kindName string, query client.Query) (objects []object) {
	k, err := parseKind(kindName)
	if err != nil {
		return nil
	}
	_ = a.read(ctx, a.root, func(ctx context.Context, c *client.Client) error {
		list, err := k.list(ctx, c, query)
		objects = list.Items
		return err
	})
	return objects
}

func (a *app) names(k api.Kind) lister {
	return func(ctx context.Context, _ []string) []string { return a.namesOfKind(ctx, []string{string(k)}) }
}

func (a *app) namesOfKind(ctx context.Context, args []string) (names []string) {
	for _, o := range a.candidates(ctx, args[0], client.Query{Namespace: a.namespace}) {
		names = append(names, o.meta.Name)
	}
	return names
}

// destroyable lists the claims, and those that were deleted and have left their data.
func (a *app) destroyable(ctx context.Context, _ []string) []string {
	names := a.names(api.KindClaim)(ctx, nil)
	for _, o := range a.candidates(ctx, string(api.KindVolume), client.Query{}) {
		if volume, ok := o.value.(api.Volume); ok && volume.Status.Claim.Namespace == a.namespace {
			names = append(names, volume.Status.Claim.Name)
		}
	}
	return names
}

func (a *app) namespaces(ctx context.Context, _ []string) []string {
	names := []string{api.DefaultNamespace}
	for _, k := range []api.Kind{api.KindWorkload, api.KindClaim} {
		for _, o := range a.candidates(ctx, string(k), client.Query{}) {
			names = append(names, o.meta.Namespace)
		}
	}
	return names
}

func (a *app) volumesOfWorkload(ctx context.Context, args []string) (names []string) {
	for _, o := range a.candidates(ctx, string(api.KindWorkload), queryFor(a.ref(api.KindWorkload, args[0]))) {
		if workload, ok := o.value.(api.Workload); ok {
			for _, volume := range workload.Spec.Volumes {
				names = append(names, volume.Name)
			}
		}
	}
	return names
}
