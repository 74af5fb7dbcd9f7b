package e2e

import (
	"encoding/base64"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

const password = "hunter2-swordfish-7"

// wantSecretKept asks belay about everything, and then looks for the password
// in all that it has printed or written.
func wantSecretKept(t *testing.T, h *host) {
	t.Helper()
	for _, kind := range []string{"secrets", "pods", "pvc", "pv", "attachments"} {
		h.OK("get", kind, "-o", "yaml")
	}
	h.Run("describe", "secret", "key")
	h.Run("describe", "pod", "web")
	for _, form := range []string{password, base64.RawStdEncoding.EncodeToString([]byte(password))} {
		if strings.Contains(h.Transcript(), form) {
			t.Errorf("a command printed %q", form)
		}
		files := slices.DeleteFunc(filesWith(h, h.Root, form), func(name string) bool { return name == layout.Store })
		if len(files) > 0 {
			t.Errorf("%q is in %q", form, files)
		}
	}
}

func TestSecretIsOnDiskOnlyInTheStore(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.Apply(secret("key", "old: first") + podWith("web", "secret: {secretName: key, defaultMode: 0400}"))
	serve := h.Serve("--log-level=debug")
	h.Apply(secret("key", "password: "+password), "-o", "json")
	path := h.Path("web", "v")
	equal(t, "filesystem", mountAt(t, path).Type, "tmpfs")
	h.WantFile(path+"/password", password)
	wantAbsent(t, path+"/old")
	wantReadOnly(t, path)
	info, err := os.Stat(path + "/password")
	h.Must(err)
	equal(t, "mode", info.Mode(), 0o400)
	h.Feed(secret("key", "'bad/key': "+password), "apply", "-f", "-").Wait().Want(1, "stringData")
	wantSecretKept(t, h)
	serve.Stop()
	wantSecretKept(t, h)
}

func TestUpdatesAreAtomic(t *testing.T) {
	type kind struct{ name, field, source string }
	eachWay(t, map[string]kind{
		"secret":    {"Secret", "stringData", "secret: {secretName: key}"},
		"configMap": {"ConfigMap", "data", "configMap: {name: key}"},
	}, func(t *testing.T, h *host, k kind) {
		version := func(letter string) string {
			return object("v1", k.name, "key", k.field+": {file: "+strings.Repeat(letter, 50_000)+"}")
		}
		h.Apply(version("a") + podWith("web", k.source))
		file := h.Path("web", "v") + "/file"

		var done atomic.Bool
		var reader sync.WaitGroup
		defer reader.Wait()
		defer done.Store(true)
		reader.Go(func() {
			for !done.Load() {
				if got, err := os.ReadFile(file); err != nil || len(got) != 50_000 || got[0] != got[len(got)-1] {
					t.Errorf("read %d bytes during an update: %v", len(got), err)
					return
				}
			}
		})
		for _, letter := range []string{"b", "c", "d"} {
			h.Apply(version(letter))
			h.WantFile(file, strings.Repeat(letter, 50_000))
		}
	})
}

func TestWorkloadWaitsForItsSecretUnlessOptional(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		h.Apply(podWith("easy", "secret: {secretName: key, optional: true}"))
		apply := applying(h, podWith("web", "secret: {secretName: key, items: [{key: a, path: sub/file}]}"), "secret key")
		h.Apply(secret("key", "a: one, b: two"))
		apply.Wait().Want(0)
		h.WantFile(h.Path("web", "v")+"/sub/file", "one")
		wantAbsent(t, h.Path("web", "v")+"/b")
		h.WantFile(h.Path("easy", "v")+"/b", "two")
	})
}

func TestEachStepGetsItsOwnSecret(t *testing.T) {
	harness.BothWays(t, func(t *testing.T, h *host) {
		var parameters, secrets string
		required := map[testdriver.Method]map[string]string{}
		for step, calls := range map[string][]testdriver.Method{
			"provisioner":        {testdriver.Create, testdriver.Delete},
			"controller-publish": {testdriver.Attach, testdriver.Detach},
			"node-stage":         {testdriver.Stage},
			"node-publish":       {testdriver.Publish},
		} {
			prefix := "csi.storage.k8s.io/" + step
			parameters += prefix + "-secret-name: '" + step + "-${pvc.name}', " + prefix + "-secret-namespace: default, "
			secrets += secret(step+"-web", step+": "+password)
			for _, method := range calls {
				required[method] = map[string]string{step: password}
			}
		}
		d := h.Driver(testdriver.Config{Secrets: required})
		manifest := secrets + class("parameters: {"+parameters+"}") + app("web")
		h.Apply(manifest)
		wantSecretKept(t, h)
		// The secrets are deleted with the rest, and must last until the volume has gone.
		h.Delete(manifest)
		equal(t, "calls", methods(d), lifeCycle)
		for _, call := range d.Calls() {
			equal(t, "secrets of "+string(call.Method), len(call.SecretKeys), len(required[call.Method]))
		}
		h.WantNothingLeft()
	})
}

func TestSecretThatADriverEchoesIsNotShown(t *testing.T) {
	eachWay(t, map[string]testdriver.Method{
		"create": testdriver.Create, "attach": testdriver.Attach, "stage": testdriver.Stage,
	}, func(t *testing.T, h *host, method testdriver.Method) {
		d := h.Driver(testdriver.Config{})
		d.Inject(testdriver.Fault{Method: method, Code: codes.Internal, Message: "login failed", EchoSecrets: true})
		manifest := secret("key", "password: "+password) + app("web") +
			class("parameters: {csi.storage.k8s.io/secret-name: key, csi.storage.k8s.io/secret-namespace: default}")
		apply := applying(h, manifest, "login failed")
		apply.Signal(syscall.SIGINT)
		apply.Wait().Want(1)
		wantSecretKept(t, h)
	})
}
