package e2e

import (
	"encoding/base64"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

// wantNotShown asks about everything, and stops serve so that it saves its status.
func wantNotShown(t *testing.T, h *host, serve *harness.Process, values ...string) {
	t.Helper()
	for _, kind := range []string{"pods", "pvc", "pv", "sc", "attachments"} {
		h.OK("get", kind, "-o", "yaml")
	}
	h.OK("describe", "pod", "web")
	serve.Stop()
	for _, value := range values {
		if strings.Contains(h.Transcript(), value) {
			t.Errorf("a command printed %q", value)
		}
		for _, name := range filesWith(h, h.Root, value) {
			if name == "status.json" {
				t.Errorf("%q is in %s", value, name)
			}
		}
	}
}

func TestPasswordInARefusedMountOptionIsNotShown(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	serve := h.Serve("--log-level=debug")
	manifest := strings.Replace(class(`mountOptions: ["password=correct horse"]`), testdriver.DefaultName, "dir", 1)
	apply := applying(h, manifest+app("web"), "mount option password=")
	apply.Signal(syscall.SIGINT)
	apply.Wait().Want(1)
	wantNotShown(t, h, serve, "correct", "horse")
}

func TestSecretParametersAndAttributesAreNotShown(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	d := h.Driver(testdriver.Config{})
	d.AddVolume("fixed")
	d.Inject(testdriver.Fault{Method: testdriver.Create, Code: codes.Internal, Message: "the array refused s3cr3t-one and s3cr3t-two in pool gold"})
	serve := h.Serve("--log-level=debug")
	attributes := "driver: " + testdriver.DefaultName + ", volumeAttributes: {accessKey: s3cr3t-three, options: 'ro,password=s3cr3t-four'}"
	manifest := class("parameters: {adminPassword: s3cr3t-one, url: 'https://admin:s3cr3t-two@array', pool: gold}") + app("web") +
		podWith("inline", "csi: {"+attributes+"}") +
		object("v1", "PersistentVolume", "fixed", "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {volumeHandle: fixed, "+attributes+"}}")
	apply := applying(h, manifest, "the array refused [secret] and [secret] in pool gold")
	apply.Signal(syscall.SIGINT)
	apply.Wait().Want(1)
	h.OK("get", "sc", "-o", "yaml").Want(0, "pool: gold", "https://admin:***@array")
	wantNotShown(t, h, serve, "s3cr3t")
}

func TestReplacedSecretIsInNoFileEvenAfterACrash(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	wantIn := func(value string, files int) {
		t.Helper()
		if found := filesWith(h, h.Root, base64.StdEncoding.EncodeToString([]byte(value))); len(found) != files {
			t.Fatalf("%q is in %q", value, found)
		}
	}
	h.Apply(secret("key", "password: first-password"))
	h.Feed(secret("key", "password: second-password"), "BELAY_FAULT=store.after:1", "apply", "-f", "-").Wait().Want(harness.Killed)
	wantIn("first-password", 1)
	h.Serve()
	wantIn("first-password", 0)
	wantIn("second-password", 1)
	h.OK("delete", "secret", "key")
	wantIn("second-password", 0)
}
