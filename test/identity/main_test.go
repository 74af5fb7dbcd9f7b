package identity

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestMain(m *testing.M) { harness.Main(m) }

func class(driver string, reclaim api.ReclaimPolicy) string {
	return fmt.Sprintf("---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: test}, provisioner: %s, reclaimPolicy: %s}\n", driver, reclaim)
}

func claim(name string) string {
	return `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `},
 spec: {storageClassName: test, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}
`
}

func pod(name string, volumes ...string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [%s]}}\n", name, strings.Join(volumes, ", "))
}

func data(claim string) string {
	return "{name: data, persistentVolumeClaim: {claimName: " + claim + "}}"
}

// db is a class, and a claim and a workload that are both named db.
func db(driver string, reclaim api.ReclaimPolicy) string {
	return class(driver, reclaim) + claim("db") + pod("db", data("db"))
}

// eachDriver runs a story on a built-in volume, and on one of a CSI driver.
func eachDriver(t *testing.T, story func(t *testing.T, h *harness.Host, driver string)) {
	t.Parallel()
	for _, name := range []string{api.ClassDir, testdriver.DefaultName} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.Driver(testdriver.Config{})
			story(t, h, name)
		})
	}
}

func write(h *harness.Host, workload, volume, text string) {
	h.Write(filepath.Join(h.Path(workload, volume), "canary"), text)
}

func wantData(h *harness.Host, workload, volume, text string) {
	h.WantFile(filepath.Join(h.Path(workload, volume), "canary"), text)
}

func volumeOf(h *harness.Host, claim string) string {
	return harness.Get[api.Claim](h, "claim", claim)[0].Status.Volume
}

func remove(h *harness.Host, names ...string) {
	for _, name := range names {
		h.Must(os.Remove(filepath.Join(h.Root, name)))
	}
}

// backUp copies the store, and returns what restores the copy.
func backUp(h *harness.Host) (restore func()) {
	path := filepath.Join(h.Root, "store.db")
	saved, err := os.ReadFile(path)
	h.Must(err)
	return func() { h.Must(os.WriteFile(path, saved, 0o600)) }
}

// waits wants a command to say that it waits for something, and then interrupts it.
func waits(command *harness.Process, reason string) {
	command.Await(reason)
	command.Kill()
}
