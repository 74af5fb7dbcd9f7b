//go:build system

package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

const (
	// patience outlasts belay's call deadline and longest backoff together.
	patience = 4 * time.Minute
	// metricsAddress is in the sandbox's own network.
	metricsAddress = "127.0.0.1:9100"
)

// The test drivers.
const (
	attaching = "attaching.csi.belay"
	plain     = "plain.csi.belay"
	devices   = "devices.csi.belay"
)

// rig is a served host. It starts belay itself, since the harness would keep
// in memory, and print on a failure, all that half an hour has logged.
type rig struct {
	*harness.Host
	t *testing.T
	// ctx ends at the first failure.
	ctx     context.Context
	cancel  context.CancelFunc
	api     *client.Client
	drivers map[string]*testdriver.Driver
	log     *os.File
	counts  counts
	// changing tells whoever listens that a change is being asked for.
	changing chan struct{}

	server *os.Process
	// exited gives the server's end, and ending is closed if that was asked for.
	exited chan error
	ending chan struct{}
}

func newRig(t *testing.T) *rig {
	sandbox.NeedRoot(t)
	sandbox.NeedPrograms(t, "mkfs.ext4")
	h := harness.New(t)
	h.Env = []string{"GOMAXPROCS=2"} // so that the runtime's own threads and memory do not vary with the machine
	r := &rig{Host: h, t: t, api: client.New(h.Root), drivers: map[string]*testdriver.Driver{}, changing: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(t.Context())
	for _, config := range []testdriver.Config{{Name: attaching}, {Name: plain, NoAttach: true}, {Name: devices}} {
		r.drivers[config.Name] = h.Driver(config)
	}
	h.Must(os.Mkdir(r.hostDir(), 0o755))
	var err error
	r.log, err = os.Create(filepath.Join(h.Dir, "serve.log"))
	h.Must(err)
	h.Must(r.serve())
	t.Cleanup(func() {
		_ = r.end(syscall.SIGKILL) // it may have been stopped
		r.api.Close()
		r.log.Close()
	})
	return r
}

func (r *rig) serve() error {
	cmd := r.Command("serve", "--audit=3s", "--metrics="+metricsAddress)
	cmd.Stderr = r.log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited, ending := make(chan error, 1), make(chan struct{})
	r.server, r.exited, r.ending = cmd.Process, exited, ending
	go func() {
		defer close(exited)
		err := cmd.Wait()
		select {
		case <-ending:
			exited <- err
		default:
			r.report(errors.Join(errors.New("serve ended by itself"), err, r.logged("")))
		}
	}()
	return r.retry(func(ctx context.Context) error {
		_, err := r.api.Nodes().List(ctx, client.Query{})
		return err
	})
}

func (r *rig) end(signal syscall.Signal) error {
	if r.ending != nil {
		close(r.ending)
		r.ending = nil
	}
	_ = r.server.Signal(signal) // exited tells of one that has gone
	return <-r.exited
}

func (r *rig) stop() error { return r.end(syscall.SIGTERM) }

// report fails the soak. What fails after that only follows from it.
func (r *rig) report(err error) {
	if err != nil && r.ctx.Err() == nil {
		r.t.Error(err)
		r.cancel()
	}
}

func (r *rig) endIfFailed() {
	if r.t.Failed() {
		r.cancel()
	}
}

// logged gives the last lines of serve's log that have a word, and the faults
// among them, to explain an error.
func (r *rig) logged(word string) error {
	text, err := os.ReadFile(r.log.Name())
	var lines []string
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, word) || len(lines) > 0 && strings.Contains(line, faultMark) {
			lines = append(lines, line)
		}
	}
	if half := 40; len(lines) > 2*half && word != "" {
		lines = slices.Replace(lines, half, len(lines)-half, "...\n")
	}
	return errors.Join(errors.New(strings.Join(lines[max(0, len(lines)-200):], "")), err)
}

// retry repeats a request while belay is down, or refuses it with one of the codes.
func (r *rig) retry(request func(context.Context) error, codes ...api.Code) error {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	for {
		err := request(ctx)
		if !errors.Is(err, client.ErrUnreachable) && !refused(err, codes...) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (r *rig) change(request func(context.Context) error, codes ...api.Code) error {
	select {
	case r.changing <- struct{}{}:
	default:
	}
	return r.retry(request, codes...)
}

func refused(err error, codes ...api.Code) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && slices.Contains(codes, refusal.Code)
}

func (r *rig) apply(namespace, text string) ([]api.Ref, error) {
	set, err := manifest.Parse("soak", []byte(text), namespace)
	if err != nil {
		return nil, err
	}
	return set.Objects.Refs(), r.change(func(ctx context.Context) error {
		_, err := r.api.Apply(ctx, set.Objects, client.ApplyOptions{})
		return err
	})
}

// await takes the client's WaitReady or WaitGone.
func (r *rig) await(wait func(context.Context, []api.Ref, func(api.Progress)) error, refs ...api.Ref) error {
	var last api.Progress
	err := r.retry(func(ctx context.Context) error { return wait(ctx, refs, func(p api.Progress) { last = p }) })
	if err != nil {
		return fmt.Errorf("%w; waiting for %#v", err, last.Pending)
	}
	return nil
}

func (r *rig) mark(refs ...api.Ref) error {
	return r.change(func(ctx context.Context) error {
		_, err := r.api.Delete(ctx, refs...)
		return err
	})
}

func (r *rig) remove(refs ...api.Ref) error {
	if err := r.mark(refs...); err != nil {
		return err
	}
	return r.await(r.api.WaitGone, refs...)
}

// destroy deletes a claim with its data. The workload of a killed `run` may use it a while yet.
func (r *rig) destroy(namespace, claim string) error {
	var refs []api.Ref
	err := r.change(func(ctx context.Context) (err error) {
		refs, err = r.api.DestroyVolumeNow(ctx, namespace, claim)
		return err
	}, api.CodeConflict)
	if refused(err, api.CodeNotFound) {
		return nil // the answer to an earlier try was lost; leftovers has the last word
	} else if err != nil {
		return err
	}
	return r.await(r.api.WaitGone, refs...)
}

// path waits until belay hands a volume out.
func (r *rig) path(workload api.Ref, volume string) (status api.WorkloadVolumeStatus, err error) {
	err = r.retry(func(ctx context.Context) error {
		status, err = r.api.Path(ctx, workload, volume)
		return err
	}, api.CodeNotReady)
	return status, err
}
