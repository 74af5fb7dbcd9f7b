package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

// withoutEtcd serves a watched directory on a new node whose etcd does not answer.
// Each call of declare replaces the directory's one file.
func withoutEtcd(t *testing.T) (h *host, server *harness.Process, declare func(manifest string)) {
	t.Parallel()
	h = harness.New(t)
	watched := filepath.Join(h.Dir, "manifests")
	h.Must(os.Mkdir(watched, 0o755))
	server = h.Serve("--cluster", "new", "--etcd", "http://127.0.0.1:1", "--manifests", watched)
	return h, server, func(manifest string) {
		h.Must(os.Rename(h.Write("next.yaml", manifest), filepath.Join(watched, "app.yaml")))
	}
}

func TestWatchedWorkloadSaysWhyItDoesNotStartWithoutEtcd(t *testing.T) {
	h, server, declare := withoutEtcd(t)
	pods := pod("db", "volumes: [{name: tmp, emptyDir: {}}, {name: keys, secret: {secretName: token}}]") +
		podWith("web", "nfs: {server: 127.0.0.1, path: /srv}")
	declare(pods)
	server.Await(`object="workload db" reason="volume keys: secret token`, `object="workload web" reason="volume v: driver nfs needs the cluster"`)
	equal(t, "the number of mounts", len(h.Mounts()), 0)

	declare(pods + secret("token", "key: value"))
	server.Await("volume tmp: ready", "volume keys: ready")
	equal(t, "the number of reasons in the log", strings.Count(server.Stop().Stderr, "without etcd"), 2)
}

func TestNodeThatNeverReachedEtcdDoesNotBlameAnUpgrade(t *testing.T) {
	_, server, declare := withoutEtcd(t)
	declare(podWith("db", "emptyDir: {}"))
	server.Await("volume v: ready")
	declare(pod("db", "volumes: [{name: v, emptyDir: {}}, {name: more, emptyDir: {}}]"))
	server.Await("changing a workload's volumes waits until this node has reached etcd once")
}
