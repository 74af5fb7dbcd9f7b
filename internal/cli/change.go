package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/front/run"
)

const (
	defaultTimeout = 2 * time.Minute
	// quietStart is how long a change may take before its progress is shown.
	quietStart = 100 * time.Millisecond
)

// opener gives a command its client. It is connect.Change or connect.Read, and calls fn
// again if the root's owner goes away.
type opener func(ctx context.Context, root string, fn func(context.Context, *client.Client) error) error

// waitFlags are the flags of a command that waits.
type waitFlags struct {
	wait    bool
	timeout timeout
}

func (p *waitFlags) addFlags(cmd *cobra.Command, until string) {
	cmd.Flags().BoolVar(&p.wait, "wait", true, "wait until "+until)
	p.timeout.addFlag(cmd)
}

// timeout is a flag that takes a duration that is not negative.
type timeout time.Duration

func (t *timeout) addFlag(cmd *cobra.Command) {
	*t = timeout(defaultTimeout)
	cmd.Flags().Var(t, "timeout", "stop waiting after this long; 0 waits for ever")
}

func (t *timeout) String() string { return time.Duration(*t).String() }
func (t *timeout) Type() string   { return "DURATION" }

func (t *timeout) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("give a duration such as 30s or 5m, or 0 for no limit")
	}
	*t = timeout(d)
	return nil
}

// unfinished is a wait that a timeout or a signal cut short.
type unfinished struct {
	why     string
	pending []api.Pending
}

func (u *unfinished) Error() string {
	if len(u.pending) == 0 {
		return u.why
	}
	text := u.why + "; still waiting for:"
	for _, item := range u.pending {
		text += "\n" + describePending(item)
	}
	return text
}

// converge runs work with a client that may change the root, and shows its
// progress once it has taken longer than quiet. If time runs out or ctx ends,
// the error is an *unfinished.
func (a *app) converge(ctx context.Context, limit timeout, quiet time.Duration, work run.Work) error {
	limited := ctx
	if limit > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Duration(limit))
		defer cancel()
	}
	shown := progress{out: a.stderr}
	done := false
	err := a.change(limited, a.root, func(ctx context.Context, c *client.Client) error {
		defer shown.begin(quiet)()
		err := work(ctx, c, shown.update)
		done = err == nil
		return err
	})
	cutShort := limited.Err() != nil && (errors.Is(err, limited.Err()) || errors.Is(err, context.Cause(limited)))
	switch {
	case !cutShort:
		return err
	case done:
		// The command's own work is done. What was cut short is other objects' work, which nobody
		// asked to wait for.
		return nil
	case ctx.Err() != nil:
		return &unfinished{"interrupted", shown.pending}
	default:
		return &unfinished{"timed out after " + limit.String(), shown.pending}
	}
}

// request is a change to the stored objects.
type request struct {
	waitFlags
	// store makes the change and returns what to wait for. It is called until
	// it has an answer; repeated says that an earlier call may have taken effect.
	store func(ctx context.Context, c *client.Client, repeated bool) ([]api.Change, error)
	await func(*client.Client, context.Context, []api.Ref, func(api.Progress)) error
	// stored, if set, is called once, after the changes have been printed.
	stored func([]api.Change)
	// conclude, if set, prints the changes once the request has succeeded. They are then
	// not printed as soon as they are stored.
	conclude func([]api.Change) error
}

// outcome is what -o prints for a request.
type outcome struct {
	Items  []api.Change `json:"items"`
	DryRun bool         `json:"dryRun,omitempty"`
	// Workloads holds the applied workloads, once they are ready.
	Workloads []api.Workload `json:"workloads,omitempty"`
	// Pending is what was still awaited when the command gave up.
	Pending []api.Pending `json:"pending,omitempty"`
}

// submit stores a request, waits for it and prints its outcome.
func (a *app) submit(ctx context.Context, r request) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	var result outcome
	var sent, stored bool
	var printErr error
	err := a.converge(ctx, r.timeout, a.quiet, func(ctx context.Context, c *client.Client, report func(api.Progress)) (err error) {
		if !stored {
			repeated := sent
			sent = true
			changes, err := r.store(ctx, c, repeated)
			if err != nil {
				return err
			}
			stored, result.Items = true, append([]api.Change{}, changes...)
			if r.conclude == nil {
				printErr = a.printChanges(result)
			}
			if r.stored != nil {
				r.stored(changes)
			}
		}
		refs := api.RefsOf(result.Items)
		if !r.wait || len(refs) == 0 {
			return nil
		}
		if err := r.await(c, ctx, refs, report); err != nil {
			return err
		}
		if err := awaitGrowth(ctx, c, result.Items, report); err != nil {
			return err
		}
		result.Workloads, err = appliedWorkloads(ctx, c, result.Items)
		return err
	})
	var cut *unfinished
	if errors.As(err, &cut) {
		result.Pending = cut.pending
		err = fmt.Errorf("%w\n%s", err, whatIsLeft(sent, stored))
	}
	if !stored {
		return err
	}
	if err == nil && r.conclude != nil && a.output == "" {
		printErr = r.conclude(result.Items)
	}
	return errors.Join(err, printErr, a.print(result, func() error { return a.printPaths(result.Workloads) }))
}

func whatIsLeft(sent, stored bool) string {
	switch {
	case stored:
		return "the change is stored, and goes on under `belay serve` or with the next command that changes something"
	case sent:
		return "the change may have been stored; it is safe to repeat the command"
	default:
		return "nothing was changed: belay was still starting, or the process that holds the root's lock did not answer"
	}
}

func appliedWorkloads(ctx context.Context, c *client.Client, changes []api.Change) ([]api.Workload, error) {
	var workloads []api.Workload
	for _, change := range changes {
		if change.Kind != api.KindWorkload || change.Action == api.Marked || change.Action == api.Missing {
			continue
		}
		list, err := c.Workloads().List(ctx, queryFor(change.Ref))
		if err != nil {
			return nil, err
		}
		workloads = append(workloads, list.Items...)
	}
	return workloads, nil
}

func (a *app) printChanges(result outcome) error {
	if a.output != "" {
		return nil
	}
	for _, change := range result.Items {
		what := string(change.Action)
		switch {
		case change.Action == api.Missing && change.Notice == "":
			continue
		case change.Action == api.Missing:
			what = "left out"
		case change.Action == api.Marked:
			what = "marked for deletion"
		case result.DryRun:
			what += " (dry run)"
		}
		if err := a.line("%s %s", change.Ref, what); err != nil {
			return err
		}
		if change.Notice != "" {
			a.say("belay: %s: %s", change.Ref, change.Notice)
		}
	}
	return nil
}

func (a *app) printPaths(workloads []api.Workload) error {
	paths := newTable("WORKLOAD", "VOLUME", "PATH", "REASON")
	for _, w := range workloads {
		for _, volume := range w.Status.Volumes {
			paths.add(shortName(w.Ref(api.KindWorkload)), volume.Name, volume.Path, volumeReason(volume))
		}
	}
	return paths.flush(a.stdout)
}

func refused(err error, code api.Code) bool {
	var refusal *api.Error
	return errors.As(err, &refusal) && refusal.Code == code
}
