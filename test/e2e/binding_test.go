package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestNewStoreGivesEachClaimTheFreeVolumeThatItHad(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	var volumes string
	for _, name := range []string{"one", "two"} {
		h.Must(os.Mkdir(filepath.Join(h.Dir, name), 0o755))
		volumes += pv(name, "hostPath: {path: "+filepath.Join(h.Dir, name)+"}")
	}
	anyFree := func(name string) string { return claim(name, `storageClassName: ""`) + user(name, name) }
	h.Apply(volumes + anyFree("b"))
	h.Apply(anyFree("a"))
	plant(h, h.Path("b", "v"))

	h.Must(os.Remove(filepath.Join(h.Root, "store.db")))
	h.Apply(volumes + anyFree("a") + anyFree("b"))
	wantCanary(t, h.Path("b", "v"))
	wantAbsent(t, filepath.Join(h.Path("a", "v"), "canary"))
}

func TestTemplatedParametersComeWithTheNamesThatFillThem(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	h.Apply(class(`parameters: {subDir: "${pvc.metadata.name}"}`) + app("web"))
	parameters := d.Calls(testdriver.Create)[0].Parameters
	equal(t, "the claim's name", parameters["csi.storage.k8s.io/pvc/name"], "web")
	equal(t, "its namespace", parameters["csi.storage.k8s.io/pvc/namespace"], "default")
}

func TestOnlyADetachThatFailsCanBeGivenUp(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		d := h.Driver(testdriver.Config{})
		h.Apply(class("") + app("web"))
		name := harness.Get[api.Attachment](h, "attachments")[0].Name
		equal(t, "the status of deleting a held attachment", h.Run("delete", "attachment", name).Code, 1)
		mountAt(t, h.Path("web", "v"))

		d.Inject(testdriver.Fault{Method: testdriver.Detach, Code: codes.NotFound})
		deleting := h.Start("delete", "pod", "web")
		deleting.Await("belay delete attachment " + name)
		h.OK("delete", "attachment", name)
		equal(t, "the status of the delete", deleting.Wait().Code, 0)
	})
}

func TestRunRefusesAnotherClassForAnExistingClaim(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.OK("volume", "create", "db")
	result := h.Run("run", "--class", "disk", "-v", "db:"+h.Dir+"/db", "--", "true")
	if result.Code == 0 || !strings.Contains(result.Stderr, "with class dir") {
		t.Fatalf("got %+v", result)
	}
}

func TestPathIsRefusedWhereTheMountDoesNotReach(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Serve()
	// The namespace is made first, and asks once the volume is ready.
	script := `echo apart >&2; until [ -e "$1" ]; do sleep 0.02; done; shift; exec "$@"`
	cmd := h.Command("path", "web", "v")
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", script, "sh", h.Dir + "/ready", cmd.Path}, cmd.Args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	asking := h.Launch(cmd)
	asking.Await("apart")
	h.Apply(podWith("web", "emptyDir: {}"))
	h.Write(h.Dir+"/ready", "")
	if result := asking.Wait(); result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "does not reach") {
		t.Fatalf("got %+v", result)
	}
}
