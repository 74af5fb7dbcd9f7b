// Package run gives a command its volumes in a mount namespace of its own, and
// releases them once that namespace has no process.
//
// The caller stays in the host's namespace. A copy of the program, the child,
// prepares the new one on its orders and then becomes the command.
package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
)

const (
	statusNotDone     = 1
	statusCannotRun   = 126
	statusNotFound    = 127
	statusSignalsFrom = 128
)

const notReadyPause = 100 * time.Millisecond

// Work is done with a client of the root's owner, and must be safe to repeat.
type Work func(ctx context.Context, c *client.Client, progress func(api.Progress)) error

// Options says what to run, and with which volumes.
type Options struct {
	Root, Namespace string
	Command         []string
	// Volumes are mounts in which Volume names a claim. Paths are absolute.
	Volumes []api.Mount
	// Claim and Annotations describe each claim that is missing. CheckClaim is called
	// before one is made.
	Annotations map[string]string
	Claim       api.ClaimSpec
	CheckClaim  func(context.Context, *client.Client) error
	// Creating tells the user of a claim that was missing, whose name may be mistyped.
	Creating func(api.Ref)
	// Pod is a workload whose mounts are used too: all, or those of Container.
	Pod, Container string

	// Converge does some work, and holds the root's lock no longer than that.
	Converge func(context.Context, Work) error
	// Report tells the user of a failure, or of a delay.
	Report func(error)
}

// job is one run. Its fields say how far it has come, so that setUp can be
// repeated and release knows what there is to undo.
type job struct {
	Options
	dir string
	// workload is the job's own, which has the Volumes.
	workload api.Ref

	// missing has the claims that the job creates.
	missing []api.Claim

	child *child
	// sent is set once the workload may be stored, and stored once it is.
	sent, stored bool
	// binds lists every mount. attached has the top inode of each that is in place so far.
	binds    []bind
	attached []inode
	// started is set once there is a command.
	started bool
	// ownClaims and podClaims are those that are checked for lost writes at the end.
	ownClaims, podClaims []string
	// podWritten also has the Pod's claims that are not disks.
	podWritten []string
	began      time.Time
	// directories are those of the dir volumes that the command can write to.
	directories []directory
	// lost describes, by claim, the volumes that lost writes since then.
	lost map[string]error
}

// Run runs the command to its end, and returns the status to exit with.
func Run(ctx context.Context, options Options) int {
	dir, err := os.Getwd()
	if err == nil && Inside(options.Root) {
		err = errors.New("this is already inside `belay run`, where new mounts cannot be seen\ngive the outer command all the volumes")
	}
	if err != nil {
		options.Report(err)
		return statusNotDone
	}
	j := &job{Options: options, dir: dir, began: time.Now(), lost: map[string]error{}}
	j.workload = api.Ref{Kind: api.KindWorkload, Namespace: j.Namespace, Name: "run-" + strings.ToLower(rand.Text()[:12])}

	signals := catchSignals()
	defer signals.stop()
	status := j.run(ctx, signals)
	if j.started {
		j.findDisplaced()
	}
	if j.child != nil {
		j.child.close()
	}
	if j.started && len(j.podClaims) > 0 {
		if err := j.finish(ctx, signals, j.checkPod); err != nil {
			j.Report(fmt.Errorf("cannot tell whether the volumes of %s lost writes: %w", j.pod(), err))
			status = cmp.Or(status, statusNotDone)
		}
	}
	if j.sent {
		j.release(ctx, signals)
	}
	for _, claim := range slices.Sorted(maps.Keys(j.lost)) {
		j.Report(j.lost[claim])
		status = cmp.Or(status, statusNotDone)
	}
	return status
}

func (j *job) run(ctx context.Context, signals *signals) int {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	var caught int
	stop := signals.onEnding(func(number int) {
		caught = number
		cancel()
	})
	err := j.Converge(waiting, j.setUp)
	stop()
	if err != nil {
		j.Report(fmt.Errorf("%w\nthe command was not started", err))
	}
	switch {
	case caught != 0:
		return statusSignalsFrom + caught
	case err != nil:
		return statusNotDone
	}

	// Signals are passed on only once there is a command to take them.
	if status, err := j.child.exec(ctx); err != nil {
		j.Report(err)
		return status
	}
	j.started = true
	defer signals.passTo(j.child)()
	defer j.watchRoom(ctx)()
	status, err := j.child.wait()
	if err == nil {
		err = j.child.waitForRest(func(count int) {
			j.Report(fmt.Errorf("the command has ended; waiting for the processes that it left (%d)", count))
		})
	}
	if err != nil {
		// They may still run, so the workload stays until they are proven gone.
		j.sent = false
		j.Report(fmt.Errorf("wait for the command's processes: %w\n%s", err, releasedLater))
	}
	return status
}

func (j *job) setUp(ctx context.Context, c *client.Client, progress func(api.Progress)) error {
	if !j.stored {
		if err := j.store(ctx, c); err != nil {
			return err
		}
		j.stored = true
	}
	// A volume that was ready is briefly not so when serve, or its helper, starts again.
	for {
		err := j.mount(ctx, c, progress)
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok || refusal.Code != api.CodeNotReady {
			return err
		}
		progress(api.Progress{Pending: []api.Pending{{Ref: cmp.Or(refusal.Ref, j.awaited()[0]), Reason: refusal.Message}}})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(notReadyPause):
		}
	}
}

func (j *job) mount(ctx context.Context, c *client.Client, progress func(api.Progress)) error {
	if refs := j.awaited(); len(refs) > 0 {
		if err := c.WaitReady(ctx, refs, progress); err != nil {
			return err
		}
	}
	for _, b := range j.binds[len(j.attached):] {
		top, err := b.attach(ctx, c, j.child)
		if err != nil {
			return err
		}
		j.attached = append(j.attached, top)
	}
	// A bind shows in no mount table until it is attached, so a teardown that
	// began before then did not wait for it.
	for i, b := range j.binds {
		if err := b.confirm(ctx, c, j.attached[i]); err != nil {
			return err
		}
	}
	claims, err := j.claims(ctx, c, slices.Concat(j.ownClaims, j.podWritten))
	if err != nil {
		return err
	}
	if err := j.noteDirectories(ctx, c, claims); err != nil {
		return err
	}
	j.warnOfUngrown(claims)
	return j.child.ask(ctx, order{Enter: j.dir}, nil)
}

// store makes the namespace, and then the workload that it owns.
func (j *job) store(ctx context.Context, c *client.Client) error {
	objects, binds, err := j.plan(ctx, c)
	if err != nil {
		return err
	}
	j.binds = binds
	if j.child == nil {
		j.child, err = startChild(j.Command)
		if err != nil {
			return err
		}
		if err := j.child.ask(ctx, order{Isolate: j.Root}, nil); err != nil {
			return err
		}
	}
	if len(objects.Workloads) == 0 {
		return nil
	}
	objects.Workloads[0].Spec.Owner = &j.child.owner
	sentBefore := j.sent
	j.sent = true
	_, err = c.Apply(ctx, objects, client.ApplyOptions{})
	if refusal := (*api.Error)(nil); errors.As(err, &refusal) && refusal.Code != api.CodeUnavailable {
		j.sent = sentBefore
		return err
	}
	// The claims are announced even if the answer was lost, since a second try would find that
	// they exist.
	for _, claim := range j.missing {
		j.Creating(claim.Ref(api.KindClaim))
	}
	return err
}

// warnOfUngrown tells the user of each volume that is mounted with less than its size.
func (j *job) warnOfUngrown(claims []api.Claim) {
	for _, claim := range claims {
		if growth := claim.Status.Growth; growth != nil && growth.Size == claim.Status.Size && growth.State != api.GrowthLimited && growth.Reason != "" {
			j.Report(fmt.Errorf("%s: %s", claim.Ref(api.KindClaim), claim.Status.Reason))
		}
	}
}

func (j *job) awaited() []api.Ref {
	var refs []api.Ref
	if j.Pod != "" {
		refs = append(refs, j.pod())
	}
	if len(j.Volumes) > 0 {
		refs = append(refs, j.workload)
	}
	return refs
}

const releasedLater = "`belay serve`, or the next command that changes something, will release the volumes"

// finish does work after the command has ended. It takes two signals to stop that.
func (j *job) finish(ctx context.Context, signals *signals, work Work) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The first signal may be a late copy of the one that ended the command.
	count := 0
	defer signals.onEnding(func(int) {
		count++
		if count > 1 {
			cancel()
		}
	})()
	return j.Converge(ctx, work)
}

func (j *job) release(ctx context.Context, signals *signals) {
	err := j.finish(ctx, signals, func(ctx context.Context, c *client.Client, progress func(api.Progress)) error {
		if _, err := c.Delete(ctx, j.workload); err != nil {
			return err
		}
		if err := c.WaitGone(ctx, []api.Ref{j.workload}, progress); err != nil {
			return err
		}
		return j.findLosses(ctx, c, j.ownClaims)
	})
	if err != nil {
		j.Report(fmt.Errorf("release %s: %w\n%s", j.workload, err, releasedLater))
	}
}
