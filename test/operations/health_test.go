package operations

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

func TestWriteThatNeverReturnsFailsHealth(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"journal", "store"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			e := serve(t, h, "BELAY_STALL="+file+".before:"+h.Dir+"/stall")
			e.awaitHealth(http.StatusOK, "ok")
			stall := h.Write("stall", "")
			apply := h.Feed(app("db", ""), "apply", "-f", "-")
			e.awaitHealth(http.StatusServiceUnavailable, "a write to the "+file+" does not return")
			e.await(series{"belay_healthy": 0})
			h.Must(os.Remove(stall))
			apply.Wait().Want(0)
			e.awaitHealth(http.StatusOK, "ok")
		})
	}
}

// The engine logs as it plans, so a log that nobody reads stops it.
func TestStalledEngineFailsHealthAndIsStillScraped(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	log, logger, err := os.Pipe()
	h.Must(err)
	defer log.Close()
	defer logger.Close()
	cmd := h.Command("serve", "--metrics", "127.0.0.1:0")
	cmd.Stderr = logger
	h.Must(cmd.Start())
	defer cmd.Wait()         //nolint:errcheck // it was killed
	defer cmd.Process.Kill() //nolint:errcheck // it may have ended
	e := endpoint{t: t}
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "msg=serving "); {
		if match := announced.FindStringSubmatch(lines.Text()); match != nil {
			e.address = match[1]
		}
	}
	e.awaitHealth(http.StatusOK, "ok")

	room, err := unix.FcntlInt(logger.Fd(), unix.F_SETPIPE_SZ, 1)
	h.Must(err)
	_, err = logger.Write(make([]byte, room))
	h.Must(err)
	apply := h.Feed(app("db", ""), "apply", "-f", "-")
	e.awaitHealth(http.StatusServiceUnavailable, "the engine does not answer")
	got := e.await(series{"belay_healthy": 0, "belay_leader": 1, "go_goroutines": positive})
	if _, stale := got[`belay_volumes{state="bound"}`]; stale {
		t.Error("volumes were counted without the engine")
	}

	go io.Copy(io.Discard, log) //nolint:errcheck // it ends with the test
	apply.Wait().Want(0)
	e.await(series{"belay_healthy": 1, `belay_volumes{state="bound"}`: 1})
}

func TestStoppedHelperFailsHealthAndADeadOneDoesNot(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	e := serve(t, h)
	h.Apply(app("db", ""))
	helper := onlyChild(t, e.PID())
	h.Must(unix.Kill(helper, unix.SIGSTOP))
	e.awaitHealth(http.StatusServiceUnavailable, "helper")
	h.Must(unix.Kill(helper, unix.SIGKILL))
	e.awaitHealth(http.StatusOK, "ok")
}

func onlyChild(t *testing.T, parent int) int {
	t.Helper()
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil {
				return pid
			}
		}
	}
	t.Fatalf("process %d has no child", parent)
	return 0
}

func TestNodeThatIsCutOffIsHealthyAndDoesNotLead(t *testing.T) {
	t.Parallel()
	e := serve(t, harness.New(t), "--etcd", "http://127.0.0.1:1")
	got := e.await(series{"belay_healthy": 1, "belay_leader": 0, "belay_store_reachable": 0, "belay_warnings": positive})
	if _, counted := got[`belay_volumes{state="bound"}`]; counted {
		t.Error("a node that does not lead counts the cluster's volumes")
	}
}
