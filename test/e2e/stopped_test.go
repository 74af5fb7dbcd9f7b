package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

// startWaiting returns a job that holds the root until the secret "late" is applied.
func startWaiting(h *host) *harness.Process {
	h.Apply(object("v1", "Pod", "db", "spec: {volumes: [{name: data, emptyDir: {}}]}"))
	cmd := h.Command("apply", "-f", h.Write("web.yaml", object("v1", "Pod", "web", "spec: {volumes: [{name: key, secret: {secretName: late}}]}")))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // as a shell starts it
	job := h.Launch(cmd)
	job.Await("late")
	return job
}

func stopWith(t *testing.T, job *harness.Process, signal syscall.Signal) {
	job.Signal(signal)
	sandbox.Eventually(t, func() error {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", job.PID())); !strings.Contains(string(status), "State:\tT") {
			return errors.New("it has not stopped")
		}
		return nil
	})
}

func TestCommandHandsBackTheRootAtCtrlZ(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	job := startWaiting(h)
	stopWith(t, job, syscall.SIGTSTP)
	equal(t, "messages", h.OK("path", "db", "data").Stderr, "")
	h.OK("volume", "create", "meanwhile")

	job.Signal(syscall.SIGCONT)
	sandbox.Eventually(t, func() error {
		_, err := os.Stat(h.Root + "/command.sock")
		return err
	})
	stopWith(t, job, syscall.SIGTSTP)
	h.Serve()
	h.Apply(object("v1", "Secret", "late", "stringData: {a: b}"))
	job.Signal(syscall.SIGCONT)
	job.Wait().Want(0)
	h.WantFile(h.Path("web", "key")+"/a", "b")
}

func TestStoppedHolderIsNamedAndDelaysNoRead(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	job := startWaiting(h)
	path := h.Path("db", "data")
	stopWith(t, job, syscall.SIGSTOP)
	advice := fmt.Sprint("kill -CONT ", job.PID())
	equal(t, "path", h.Run("path", "db", "data").Want(0, advice).Stdout, path+"\n")
	h.Run("get", "workloads").Want(0, "web", advice)
	h.Run("volume", "create", "meanwhile").Want(1, "apply -f", advice)
	belay := h.Start("serve")
	belay.Await(advice)
	job.Kill()
	belay.Await("serving", "volume data: ready")
	equal(t, "path", h.Path("db", "data"), path)

	stopWith(t, belay, syscall.SIGSTOP)
	advice = fmt.Sprint("kill -CONT ", belay.PID())
	equal(t, "path", h.Run("path", "db", "data").Want(0, advice).Stdout, path+"\n")
	h.Run("serve").Want(1, advice)
}
