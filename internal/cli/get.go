package cli

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

// stateGone is shown by a watch for an object that no longer exists.
const stateGone api.State = "gone"

func (a *app) getCommand() *cobra.Command {
	var all, watch bool
	cmd := &cobra.Command{
		Use:   "get KIND [NAME]",
		Short: "List objects, with what each waits for",
		Long: `List objects, with what each waits for.

KIND is singular or plural: workloads (pods), claims (pvc), volumes (pv), classes (sc),
attachments, drivers, nodes, secrets, configmaps (cm) or trash.

A volume also goes by the name of its claim. -o manifest prints what "belay apply" takes back, here or on
another host. It prints no secret.

For claims and volumes, USED shows how full each is, except with --watch. It is "-" if this node
cannot measure the volume, and "unknown" if the volume does not answer; describe says why.
USE% is that of its inodes if they are what runs out. -o wide adds its node, image, device, users and protection.
SIZE is "unlimited" for class dir, which can fill its filesystem whatever size was requested.`,
		Example: `  belay get workloads
  belay get claims -o wide
  belay get pvc db -o json
  belay get claims -A -o manifest > claims.yaml
  belay get claims -A --watch`,
		Aliases:           []string{"list", "ls"},
		Args:              takes(1, 2, "a KIND, such as workloads or claims, and at most one NAME"),
		ValidArgsFunction: completeKind,
		RunE: func(cmd *cobra.Command, args []string) error {
			k, err := parseKind(args[0])
			if err != nil {
				return err
			}
			query := queryFor(a.ref(k.Kind, strings.Join(args[1:], "")))
			if all {
				query.Namespace = ""
			}
			if watch && a.wide {
				return usagef("-o wide shows what is measured on request, which --watch does not do; give one of them")
			}
			if a.output == asManifest {
				return a.printManifests(cmd.Context(), k, query, watch)
			}
			if !watch {
				k = k.measured()
			}
			if a.wide {
				k = k.withUsers()
			}
			l := a.newListing(k, query, watch)
			if watch {
				return l.watch(cmd.Context())
			}
			list, err := a.list(cmd.Context(), k, query)
			if err != nil {
				return err
			}
			return l.show(list)
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list every namespace")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on to print each change, until interrupted")
	return cmd
}

func completeKind(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return kindNames(), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) list(ctx context.Context, k kind, query client.Query) (list api.List[object], err error) {
	err = a.read(ctx, a.root, func(ctx context.Context, c *client.Client) error {
		list, err = a.listByAnyName(ctx, c, k, query)
		return err
	})
	return list, err
}

// listing prints successive lists of one kind, leaving out what it has said.
type listing struct {
	*app
	kind  kind
	query client.Query
	table *table

	started bool
	last    api.List[object]
}

func (a *app) newListing(k kind, query client.Query, follow bool) *listing {
	l := &listing{app: a, kind: k, query: query}
	l.table = newTable(l.columns("NAMESPACE", "NAME", "STATE", k.columns, "AGE", wideColumns, "REASON")...)
	l.table.follow = follow
	return l
}

func (l *listing) columns(namespace, name, state string, own []string, age string, wide []string, reason string) []string {
	if !l.wide || !l.kind.hasUsage() {
		wide = nil
	}
	cells := slices.Concat([]string{namespace, name, state}, own, []string{age}, wide, []string{reason})
	if l.kind.Namespaced() && l.query.Namespace == "" {
		return cells
	}
	return cells[1:]
}

func (l *listing) watch(ctx context.Context) error {
	interrupted, stop := interruptible(ctx)
	defer stop()
	ctx, fail := context.WithCancelCause(interrupted)
	defer fail(nil)
	err := l.read(ctx, l.root, func(ctx context.Context, c *client.Client) error {
		return l.kind.watch(ctx, c, l.query, func(list api.List[object]) {
			if err := l.show(list); err != nil {
				fail(err)
			}
		})
	})
	switch {
	case interrupted.Err() != nil:
		return nil
	case errors.Is(err, context.Canceled):
		return context.Cause(ctx)
	default:
		return err
	}
}

func (l *listing) show(list api.List[object]) error {
	last, first := l.last, !l.started
	l.last, l.started = list, true
	for _, warning := range list.Warnings {
		if !slices.Contains(last.Warnings, warning) {
			l.warn(warning)
		}
	}
	if !first && reflect.DeepEqual(values(last.Items), values(list.Items)) {
		return nil
	}
	if !first && l.output == "yaml" {
		if err := l.line("---"); err != nil {
			return err
		}
	}
	return l.print(values(list.Items), func() error {
		if first && len(list.Items) == 0 {
			l.sayEmpty()
		}
		l.addChanges(last.Items, list.Items)
		return l.table.flush(l.stdout)
	})
}

func (l *listing) sayEmpty() {
	switch {
	case l.query.Name != "":
		l.say("no %s yet", l.ref(l.kind.Kind, l.query.Name))
	case l.query.Namespace != "":
		l.say("no %s in namespace %s", l.kind.Plural(), l.query.Namespace)
	default:
		l.say("no %s", l.kind.Plural())
	}
}

func (l *listing) addChanges(before, after []object) {
	row := func(o object, age string) []string {
		return l.columns(o.meta.Namespace, o.meta.Name, string(o.status.State), o.cells, age, wideCells(o), o.status.Reason)
	}
	old := map[api.Ref][]string{}
	for _, o := range before {
		old[o.meta.Ref(l.kind.Kind)] = row(o, "")
	}
	for _, o := range after {
		ref := o.meta.Ref(l.kind.Kind)
		if !slices.Equal(old[ref], row(o, "")) {
			l.table.add(row(o, age(o.meta.Created))...)
		}
		delete(old, ref)
	}
	for _, o := range before {
		if old[o.meta.Ref(l.kind.Kind)] != nil {
			l.table.add(row(object{meta: o.meta, status: api.Status{State: stateGone}, cells: make([]string, len(o.cells))}, "")...)
		}
	}
}

func (a *app) warn(warning string) { a.report(errors.New("warning: " + warning)) }

// values is the form in which -o prints objects.
func values(objects []object) api.List[any] {
	list := api.List[any]{Items: make([]any, len(objects))}
	for i, o := range objects {
		list.Items[i] = o.value
	}
	return list
}
