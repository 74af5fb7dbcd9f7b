package member

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/cluster"
	"github.com/belay-storage/belay/internal/store/etcd"
)

// FenceProgram returns the program and arguments of a fence command. A command
// that is not the name of a program is split at spaces; no shell reads it.
func FenceProgram(command string) ([]string, error) {
	if _, err := exec.LookPath(command); err == nil {
		return []string{command}, nil
	}
	words := strings.Fields(command)
	_, err := exec.LookPath(append(words, "")[0])
	return words, err
}

// powerOff runs the fence command, with the node's name as its last argument.
func (m *Member) powerOff(ctx context.Context, node string) error {
	words, err := FenceProgram(m.options.FenceCommand)
	if err != nil {
		return err
	}
	m.Log.Warn("fencing a silent node", "node", node)
	cmd := exec.CommandContext(ctx, words[0], append(words[1:], node)...)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil
	}
	const most = 200
	output = bytes.TrimSpace(output)
	return fmt.Errorf("%s: %w: %q", words[0], err, output[max(0, len(output)-most):])
}

// Fence records that a node is off. It waits for the node's lease to run out, and
// refuses if that is renewed.
func (m *Member) Fence(ctx context.Context, node, by string, now time.Time) error {
	if err := m.guard.await(ctx).writes; err != nil {
		return err
	}
	refusal := &api.Error{Code: api.CodeConflict, Ref: api.Ref{Kind: api.KindNode, Name: node}}
	for {
		err := cluster.Fence(ctx, m.client.WhileAbsent(node), node, by, now)
		if !errors.Is(err, etcd.ErrPresent) {
			return err
		}
		switch err := m.awaitLease(ctx, node); {
		case errors.Is(err, etcd.ErrAlive):
			refusal.Message = fmt.Sprintf("is running, and in touch with the store; power it off first or, to move its volumes, run belay node drain %s", node)
			return refusal
		case errors.Is(err, etcd.ErrPresent):
			refusal.Message = "still has its lease, so it may be running; once it is off, wait for its --lease to run out and fence it again"
			return refusal
		case err != nil:
			return err
		}
	}
}
