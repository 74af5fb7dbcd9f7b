// Command scheduler runs queued tasks, each in a sandbox directory with volumes
// from belay, and exits when none is left. It needs root and `belay serve`.
//
//	mkdir -p /srv/tasks/queue
//	echo '{"command": "date >> volumes/notes/log", "volumes": ["notes"]}' > /srv/tasks/queue/hello
//	go run ./examples/scheduler /srv/tasks
//
// It can be killed at any moment, since it keeps no record of what it set up:
// it owns one directory and one namespace of belay's, and empties both before
// every task. A task stays queued until it has ended, so it runs at least once.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/client"
	"github.com/belay-storage/belay/rmtree"
)

// task is a file in the queue, whose name is the task's.
type task struct {
	// Command is for sh, and starts in the sandbox.
	Command string `json:"command"`
	// Volumes names claims. Each is at volumes/NAME in the sandbox, and outlives the task.
	Volumes []string `json:"volumes"`
}

// errFailed is a task that is not tried again.
var errFailed = errors.New("failed")

type scheduler struct {
	belay            *client.Client
	namespace        string
	queue, sandboxes string
	lock             *os.File
}

func main() {
	root := flag.String("root", "/var/lib/belay", "belay's root")
	namespace := flag.String("namespace", "scheduler", "a namespace in which nobody else has workloads")
	flag.Parse()
	if flag.NArg() != 1 || *namespace == "" {
		log.Fatal("usage: scheduler [-root DIR] [-namespace NAME] DIR")
	}
	queue := filepath.Join(flag.Arg(0), "queue")
	// A second scheduler would sweep away the first one's task.
	lock, err := os.Open(queue)
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		log.Fatalf("lock the queue: %v", err)
	}
	s := scheduler{client.New(*root), *namespace, queue, filepath.Join(flag.Arg(0), "sandboxes"), lock}
	// An error, such as a belay that is restarting, is handled as a crash is.
	for ctx := context.Background(); ; time.Sleep(time.Second) {
		err = s.drain(ctx)
		if err == nil {
			return
		}
		log.Printf("%v; trying again", err)
	}
}

func (s scheduler) drain(ctx context.Context) error {
	for {
		if err := s.sweep(ctx); err != nil {
			return err
		}
		queued, err := os.ReadDir(s.queue)
		if err != nil || len(queued) == 0 {
			return err
		}
		name := queued[0].Name()
		switch err := s.run(ctx, name); {
		case err == nil:
			log.Printf("%s: done", name)
		case errors.Is(err, errFailed):
			log.Printf("%s: %v", name, err)
		default:
			return err
		}
		if err := os.Remove(filepath.Join(s.queue, name)); err != nil {
			return err
		}
	}
}

func (s scheduler) run(ctx context.Context, name string) error {
	text, err := os.ReadFile(filepath.Join(s.queue, name))
	if err != nil {
		return err
	}
	var t task
	if err := json.Unmarshal(text, &t); err != nil {
		return fmt.Errorf("%w: %w", errFailed, err)
	}
	workload, err := s.declare(ctx, name, t.Volumes)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeInvalid {
		return fmt.Errorf("%w: %w", errFailed, err)
	} else if err != nil {
		return err
	}
	log.Printf("%s: declared", name)
	if err := s.belay.WaitReady(ctx, []api.Ref{workload}, nil); err != nil {
		return err
	}
	sandbox := filepath.Join(s.sandboxes, name)
	if err := os.MkdirAll(sandbox, 0o700); err != nil {
		return err
	}
	for _, volume := range t.Volumes {
		if err := s.bind(ctx, workload, volume, filepath.Join(sandbox, "volumes", volume)); err != nil {
			return err
		}
		log.Printf("%s: mounted %s", name, volume)
	}
	cmd := exec.CommandContext(ctx, "sh", "-c", t.Command)
	cmd.Dir, cmd.Stdout, cmd.Stderr = sandbox, os.Stdout, os.Stderr
	// In a PID namespace, all that the task starts ends with it, as it does with the scheduler.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	// The task shares the lock, so the next scheduler waits until it has gone.
	cmd.ExtraFiles = []*os.File{s.lock}
	err = cmd.Run()
	if errors.As(err, new(*exec.ExitError)) {
		return fmt.Errorf("%w: %w", errFailed, err)
	}
	return err
}

// declare applies a task's workload with its claims. One that exists keeps its data.
func (s scheduler) declare(ctx context.Context, name string, volumes []string) (api.Ref, error) {
	workload := api.Workload{Meta: api.Meta{Namespace: s.namespace, Name: name}}
	var claims []api.Claim
	for _, volume := range volumes {
		claims = append(claims, api.Claim{Meta: api.Meta{Namespace: s.namespace, Name: volume}})
		workload.Spec.Volumes = append(workload.Spec.Volumes, api.WorkloadVolume{Name: volume, Claim: volume})
	}
	_, err := s.belay.Apply(ctx, api.Objects{Claims: claims, Workloads: []api.Workload{workload}}, client.ApplyOptions{})
	return workload.Ref(api.KindWorkload), err
}

func (s scheduler) bind(ctx context.Context, workload api.Ref, volume, target string) error {
	source, err := s.belay.Path(ctx, workload, volume)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+target, unix.Mount(source.Path, target, "", unix.MS_BIND, ""))
}

// sweep removes every sandbox, and then every workload: belay releases no
// volume while a sandbox still has it mounted.
func (s scheduler) sweep(ctx context.Context) error {
	// A trial finds the mounts. os.RemoveAll would delete the volumes' data through them.
	_, err := rmtree.RemoveContext(ctx, s.sandboxes, rmtree.Options{DryRun: true})
	for _, kept := range rmtree.Kept(err) {
		within, _ := filepath.Rel(s.sandboxes, kept.Path)
		if ours, _ := filepath.Match("*/volumes/*", within); ours && kept.Reason == rmtree.Mounted {
			if err := unix.Unmount(kept.Path, unix.UMOUNT_NOFOLLOW); err != nil {
				return os.NewSyscallError("unmount "+kept.Path, err)
			}
			log.Printf("unmounted %s", within)
		}
	}
	if err := rmtree.Remove(s.sandboxes); err != nil {
		return err
	}
	workloads, err := s.belay.Workloads().List(ctx, client.Query{Namespace: s.namespace})
	if err != nil || len(workloads.Items) == 0 {
		return err
	}
	var refs []api.Ref
	for _, workload := range workloads.Items {
		refs = append(refs, workload.Ref(api.KindWorkload))
	}
	if _, err := s.belay.Delete(ctx, refs...); err != nil {
		return err
	}
	log.Printf("releasing %v", refs)
	return s.belay.WaitGone(ctx, refs, nil)
}
