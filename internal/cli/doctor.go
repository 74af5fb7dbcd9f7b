package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/daemon/metrics"
	"github.com/belay-storage/belay/internal/tools/doctor"
	"github.com/belay-storage/belay/internal/tools/finding"
	"github.com/belay-storage/belay/internal/tools/gc"
)

func (a *app) doctorCommand() *cobra.Command {
	options := doctor.Options{Grace: 5 * time.Minute}
	var every time.Duration
	var address string
	cmd := &cobra.Command{
		Use:   "doctor [PATH...]",
		Short: "Find missing, invisible, hung and leaked mounts",
		Long: `Find missing, invisible, hung and leaked mounts, under each PATH or on the whole host.

Each finding has a stable code, its cause and its fix, and makes the exit status 1. On a
Kubernetes node the kubelet's volumes are checked too. Without --fix nothing is changed.
It needs no belay root and no daemon; a check that needs root says so.`,
		Example: `  belay doctor
  belay doctor /mnt/disks --pid "$(pidof postgres)"
  belay doctor --fix --dry-run
  belay doctor --every 5m --metrics :9808`,
		SuggestFor: []string{"check", "diagnose"},
		Args:       takes(0, 1<<20, "PATHs"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch changed := cmd.Flags().Changed; {
			case changed("pid") && options.PID <= 0:
				return errBadPID
			case changed("every") && every == 0:
				return usagef("--every must be more than zero")
			case options.DryRun && !options.Fix:
				return usagef("--dry-run shows the plan of --fix; give both, or neither")
			case changed("metrics") && every == 0:
				return usagef("--metrics needs --every, such as 5m")
			}
			options.Paths, options.Root = args, a.root
			paths := []*string{&options.Root, &options.KubeletRoot, &options.Kubeconfig}
			for i := range args {
				paths = append(paths, &args[i])
			}
			if err := makeAbsolute(paths...); err != nil {
				return err
			}
			return a.doctor(cmd.Context(), options, every, address)
		},
	}
	age := func(value *time.Duration) func(string) error {
		return func(text string) (err error) {
			*value = 0
			if text != "0" {
				*value, err = gc.ParseAge(text)
			}
			return err
		}
	}
	flags := cmd.Flags()
	flags.IntVar(&options.PID, "pid", 0, "check that the process `PID` sees the host's mounts")
	flags.StringVar(&options.KubeletRoot, "kubelet-root", "", "the kubelet's `DIR` (default: detected)")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "`FILE` with credentials for the node's API server (default: detected)")
	flags.StringVar(&options.Node, "node", "", "`NAME` of this Kubernetes node (default: the kubelet's, or the host's name)")
	flags.BoolVar(&options.Fix, "fix", false, "repair what the kubelet has left behind, where that is proven safe")
	flags.BoolVar(&options.DryRun, "dry-run", false, "with --fix, change nothing and show the plan")
	flags.Func("grace", "leave alone what is younger than `AGE` (default 5m)", age(&options.Grace))
	flags.Func("every", "keep running, with this `PAUSE` between runs", age(&every))
	flags.StringVar(&address, "metrics", "", "with --every, serve Prometheus metrics at `ADDR`/metrics")
	return cmd
}

var errBadPID = usagef("--pid takes the ID of a process, above zero")

// makeAbsolute leaves an empty path empty. Unlike filepath.Abs it does not stat
// the working directory, which may be hung.
func makeAbsolute(paths ...*string) error {
	for _, path := range paths {
		if *path == "" || filepath.IsAbs(*path) {
			continue
		}
		dir, err := unix.Getwd()
		if err != nil {
			return fmt.Errorf("find the working directory: %w; give an absolute path", err)
		}
		*path = filepath.Join(dir, *path)
	}
	return nil
}

func (a *app) doctor(ctx context.Context, options doctor.Options, every time.Duration, address string) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	_ = os.Chdir("/") // so that the doctor is no user of what it examines
	worker, err := doctor.Start()
	if err != nil {
		return err
	}
	defer worker.Close()
	var runs doctor.Metrics
	if address != "" {
		listener, err := listenForMetrics(address)
		if err != nil {
			return err
		}
		defer metrics.Serve(listener, nil, runs.Collector())()
		a.say("serving metrics at http://%s/metrics", listener.Addr())
	}
	var last *doctor.Report
	for {
		began := time.Now()
		report, err := worker.Examine(ctx, options)
		switch {
		case ctx.Err() != nil && every > 0:
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		case err != nil && (last == nil || errors.Is(err, doctor.ErrWorkerDied)):
			return err
		case err != nil:
			a.report(err)
		default:
			runs.Record(report, began)
			if err := a.showReport(report, last, options.DryRun); err != nil {
				return err
			}
			last = &report
		}
		if every == 0 && problems(report) > 0 {
			return exitStatus(exitNotDone)
		}
		if every == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(every):
		}
	}
}

func problems(report doctor.Report) (count int) {
	for _, f := range report.Findings {
		if !f.Repaired {
			count++
		}
	}
	return count
}

// showReport prints every run as data, but as text only one that differs from the last.
func (a *app) showReport(report doctor.Report, last *doctor.Report, dryRun bool) error {
	if last == nil || !slices.Equal(last.Skipped, report.Skipped) {
		for _, reason := range report.Skipped {
			a.say("belay: note: %s", reason)
		}
	}
	if last != nil && a.output == "yaml" {
		if err := a.line("---"); err != nil {
			return err
		}
	}
	if report.Findings == nil {
		report.Findings = []finding.Finding{}
	}
	return a.print(report, func() error {
		same := func(f, g finding.Finding) bool {
			return f.Code == g.Code && f.Path == g.Path && f.Unrepaired == g.Unrepaired && !f.Repaired && !g.Repaired
		}
		if last != nil && slices.EqualFunc(last.Findings, report.Findings, same) {
			return nil
		}
		var err error
		for _, f := range report.Findings {
			for _, line := range findingLines(f, dryRun) {
				err = cmp.Or(err, a.line("%s", line))
			}
		}
		switch left := problems(report); {
		case len(report.Findings) == 0:
			a.say("no problems found")
		case left < len(report.Findings):
			a.say("%d repaired, %d left", len(report.Findings)-left, left)
		default:
			a.say("%d found", left)
		}
		return err
	})
}

func findingLines(f finding.Finding, dryRun bool) []string {
	lines := []string{fmt.Sprintf("%s %s %s", f.Severity, f.Code, f.Path), "  " + f.Message}
	verb := "did"
	if dryRun {
		verb = "would"
	}
	for _, step := range f.Steps {
		lines = append(lines, "  "+verb+": "+step)
	}
	if f.Unrepaired != "" {
		lines = append(lines, "  not repaired: "+f.Unrepaired)
	}
	if f.Repaired {
		return append(lines, "  repaired", "")
	}
	return append(lines, "  fix: "+f.Fix, "")
}
