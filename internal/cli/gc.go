package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/core/bytesize"
	"github.com/belay-storage/belay/internal/tools/gc"
)

func (a *app) gcCommand() *cobra.Command {
	collector := &gc.Collector{}
	var every time.Duration
	cmd := &cobra.Command{
		Use:   "gc DIR --older-than AGE",
		Short: "Delete the expired sandboxes in a directory",
		Long: `Delete each child of DIR in which nothing has changed for AGE. Files that were unpacked, copied
or moved there count as changed then, however old their dates are.

A sandbox is left whole if a process or a mount uses it, if it holds a mount, or if it holds
a belay root with data or claims, a pool, or a path that a volume or workload of --root names.
gc names each, says why, and exits with 1.
gc never deletes inside a belay volume. It needs no daemon; only root sees every process.`,
		Example: `  belay gc /var/lib/runner/builds --older-than 7d --dry-run
  belay gc /srv/sandboxes --older-than 1h --min-free 10% --unmount --every 10m`,
		Args: takes(1, 1, "one DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("older-than") {
				return usagef("gc needs --older-than, such as 7d")
			}
			if cmd.Flags().Changed("every") && every == 0 {
				return usagef("--every must be more than zero")
			}
			for _, pattern := range collector.Keep {
				if _, err := path.Match(pattern, ""); err != nil || pattern == "" || strings.Contains(pattern, "/") {
					return usagef("--keep %q is not a pattern for a name in DIR, such as 'cache-*'", pattern)
				}
			}
			collector.Dir, collector.Declared = args[0], a.declaredPaths
			return a.collect(cmd.Context(), collector, every)
		},
	}
	flags := cmd.Flags()
	flags.Func("older-than", "collect what has not changed for `AGE`, such as 90m or 7d", func(text string) (err error) {
		collector.OlderThan, err = gc.ParseAge(text)
		return err
	})
	flags.Func("min-free", "take the oldest first, and stop once `SPACE` is free, such as 10% or 50Gi", func(text string) (err error) {
		collector.MinFree, err = gc.ParseSpace(text)
		return err
	})
	flags.Func("every", "keep running, with this `PAUSE` between passes", func(text string) (err error) {
		every, err = gc.ParseAge(text)
		return err
	})
	flags.StringArrayVar(&collector.Keep, "keep", nil, "leave the children whose name matches `GLOB`; may be repeated")
	flags.BoolVar(&collector.Unmount, "unmount", false, "unmount what is mounted in an expired sandbox, and collect it unless a mount hides files")
	flags.BoolVar(&collector.DryRun, "dry-run", false, "change nothing, and say what would happen")
	return cmd
}

func (a *app) collect(ctx context.Context, collector *gc.Collector, every time.Duration) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	printer := &gcPrinter{app: a, dryRun: collector.DryRun}
	if a.output == "" {
		collector.Done = printer.sandbox
	}
	for first := true; ; first = false {
		report, err := collector.Run(ctx)
		switch {
		case err != nil && ctx.Err() == nil && first:
			return err
		case err != nil && ctx.Err() == nil:
			printer.problem(err.Error(), err.Error())
		default:
			printer.summary(report, first)
		}
		printer.said, printer.saying = printer.saying, nil
		switch {
		case printer.err != nil:
			return printer.err
		case every > 0:
		case ctx.Err() != nil:
			return errInterrupted
		case report.Short > 0 || slices.ContainsFunc(report.Sandboxes, func(s gc.Sandbox) bool { return s.Outcome == gc.Blocked }):
			return exitStatus(exitNotDone)
		default:
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(every):
		}
	}
}

// gcPrinter prints passes, and a problem only when the last pass did not have it.
type gcPrinter struct {
	*app
	dryRun       bool
	said, saying map[string]bool
	err          error
}

// once records a problem of this pass, and calls show unless the last pass had it too.
func (p *gcPrinter) once(key string, show func()) {
	if p.saying == nil {
		p.saying = map[string]bool{}
	}
	p.saying[key] = true
	if !p.said[key] {
		show()
	}
}

func (p *gcPrinter) problem(key, message string) {
	p.once(key, func() { p.say("belay: %s", message) })
}

func (p *gcPrinter) sandbox(s gc.Sandbox) {
	p.err = errors.Join(p.err, p.showUnmounted(s.Unmounted, p.dryRun))
	for _, kept := range s.Kept {
		p.once(string(kept.Reason)+" "+kept.Path, func() { p.err = cmp.Or(p.err, p.line("%s", kept.Message)) })
	}
	if s.Outcome == gc.Removed {
		verb := "removed"
		if p.dryRun {
			verb = "would remove"
		}
		p.err = cmp.Or(p.err, p.line("%s %s (%s)", verb, s.Path, bytesize.Format(s.Freed)))
	}
}

func (p *gcPrinter) summary(report gc.Report, first bool) {
	if report.Unseen != "" {
		p.problem("unseen", "not every process could be checked: "+report.Unseen)
	}
	if report.Short > 0 {
		p.problem("short", "still "+bytesize.Format(report.Short)+" short of --min-free, and nothing more can be collected")
	}
	counts := map[gc.Outcome]int{}
	for _, s := range report.Sandboxes {
		counts[s.Outcome]++
	}
	if p.output == "yaml" && !first {
		p.err = cmp.Or(p.err, p.line("---"))
	}
	p.err = cmp.Or(p.err, p.print(struct {
		gc.Report
		DryRun bool `json:"dryRun,omitempty"`
	}{report, p.dryRun}, func() error {
		if !first && counts[gc.Removed] == 0 {
			return nil
		}
		verb := "freed"
		if p.dryRun {
			verb = "would free"
		}
		text := fmt.Sprintf("%s %s: %d removed", verb, bytesize.Format(report.Freed), counts[gc.Removed])
		for _, outcome := range []gc.Outcome{gc.Blocked, gc.Recent, gc.Spared, gc.Excluded} {
			if counts[outcome] > 0 {
				text += fmt.Sprintf(", %d %s", counts[outcome], outcome)
			}
		}
		return p.line("%s", text)
	}))
}
