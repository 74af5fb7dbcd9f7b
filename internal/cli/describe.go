package cli

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/mounts"
)

func (a *app) describeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "describe KIND NAME",
		Short: "Show an object's state, what it waits for, who holds it and its recent events",
		Example: `  belay describe workload db
  belay describe pvc data -n shop`,
		SuggestFor:        []string{"inspect", "show", "status"},
		Args:              takes(2, 2, "a KIND and a NAME"),
		ValidArgsFunction: completeKind,
		RunE: func(cmd *cobra.Command, args []string) error {
			k, err := parseKind(args[0])
			if err != nil {
				return err
			}
			k = k.measured()
			ref := a.ref(k.Kind, args[1])
			list, err := a.list(cmd.Context(), k, queryFor(ref))
			if err != nil {
				return err
			}
			for _, warning := range list.Warnings {
				a.warn(warning)
			}
			if len(list.Items) == 0 {
				return errMissing(ref)
			}
			o := list.Items[0]
			return a.print(o.value, func() error { return a.describe(k, o) })
		},
	}
}

func errMissing(ref api.Ref) error {
	return fmt.Errorf("%s does not exist\n`belay get %s -A` lists those that do", ref, ref.Kind.Plural())
}

func (a *app) describe(k kind, o object) error {
	details := []detail{
		{"Name", o.meta.Name}, {"Namespace", o.meta.Namespace},
		{"State", string(o.status.State)}, {"Reason", o.status.Reason},
	}
	for _, user := range o.status.UsedBy {
		details = append(details, detail{"Used by", user.String()})
	}
	for i, column := range k.columns {
		details = append(details, detail{column[:1] + strings.ToLower(column[1:]), o.cells[i]})
	}
	details = slices.Concat(details, o.details, entries("Label", o.labels), entries("Annotation", o.annotations))
	details = append(details, detail{"Manifest", o.meta.Manifest},
		detail{"Created", timestamp(o.meta.Created)}, detail{"Deleted", timestamp(o.meta.Deleted)})
	width := 0
	for _, d := range details {
		if d.text != "" {
			width = max(width, len(d.label)+1)
		}
	}
	for _, d := range details {
		if d.text == "" {
			continue
		}
		if err := a.line("%-*s  %s", width, d.label+":", d.text); err != nil {
			return err
		}
	}
	events := newTable("TIME", "EVENT")
	for _, event := range o.status.Events {
		events.add(timestamp(event.Time), event.Message)
	}
	if err := a.section("Volumes", o.volumes); err != nil {
		return err
	}
	return a.section("Events", events)
}

func (a *app) section(title string, t *table) error {
	if t == nil || len(t.rows) == 0 {
		return nil
	}
	if err := a.line("%s:", title); err != nil {
		return err
	}
	t.indent = "  "
	return t.flush(a.stdout)
}

func (a *app) pathCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "path WORKLOAD VOLUME",
		Short: "Print where a workload's volume is on this host",
		Long: `Print where a workload's volume is on this host.

It prints nothing, and exits with 1, unless the kernel shows the volume mounted there. Only root can
follow the path: give it to another user with "belay run", or with systemd's BindPaths=.`,
		Example: `  dir=$(belay path db data) && ls "$dir"`,
		Args:    takes(2, 2, "a WORKLOAD and the name of one of its volumes"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var volume api.WorkloadVolumeStatus
			err := a.read(cmd.Context(), a.root, func(ctx context.Context, c *client.Client) (err error) {
				volume, err = c.Path(ctx, a.ref(api.KindWorkload, args[0]), args[1])
				return err
			})
			if err != nil {
				return err
			}
			if !visible(volume.Path) {
				return fmt.Errorf("the volume is ready at %s, but that mount does not reach this mount namespace\nask on the host, or bind the root here with slave propagation", volume.Path)
			}
			return a.print(volume, func() error {
				// A script needs the very bytes of the path.
				if terminalSize(a.stdout) == nil {
					_, err := fmt.Fprintln(a.stdout, volume.Path)
					return err
				}
				return a.line("%s", volume.Path)
			})
		},
	}
}

// visible reports whether this process sees a volume at a path, and not the bare
// directory beneath it. A raw volume may be a device node, or a link to one.
func visible(path string) bool {
	_, mounted, err := mounts.At(path)
	if err != nil || mounted {
		return mounted
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode()&fs.ModeDevice != 0
}
