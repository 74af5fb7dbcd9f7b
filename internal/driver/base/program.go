package base

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Program is a system program and the packages that provide it.
type Program struct {
	Name    string
	Package string
}

// PassedFile is the name by which a program opens the file passed to Run.
const PassedFile = "/proc/self/fd/3"

// Run runs the program with no shell. It is killed when the context ends or
// this process dies.
func (p Program) Run(ctx context.Context, args []string, passed ...*os.File) error {
	output, status, err := p.Output(ctx, args, passed...)
	if err == nil && status != 0 {
		return fmt.Errorf("%s: exit status %d: %s", p.Name, status, strings.Join(strings.Fields(output), " "))
	}
	return err
}

// Output is Run for a program whose exit status is an answer, and no error.
func (p Program) Output(ctx context.Context, args []string, passed ...*os.File) (string, int, error) {
	path, err := p.find()
	if err != nil {
		return "", 0, err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.ExtraFiles = passed
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second // a daemon that it starts may keep its output open
	runtime.LockOSThread()      // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	output, err := cmd.CombinedOutput()
	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Exited():
		return string(output), cmd.ProcessState.ExitCode(), nil
	case ctx.Err() != nil:
		return "", 0, fmt.Errorf("%s was stopped: %w", p.Name, ctx.Err())
	default:
		return "", 0, fmt.Errorf("%s: %w: %s", p.Name, err, strings.Join(strings.Fields(string(output)), " "))
	}
}

func (p Program) find() (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + p.Name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: install the package %s", p.Name, p.Package)
}
