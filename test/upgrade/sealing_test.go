//go:build system

package upgrade

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/store/nodekey"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestEtcdHoldsOnlySealedSecretsWhichANewNodeCanOpen(t *testing.T) {
	t.Parallel()
	s := &site{t: t, dir: sandbox.Dir(t)}
	a := s.newNode("a")
	a.apply(secret("key", first))
	a.apply(secret("key", second) + reader("on-a", "a", "key"))
	s.startEtcd()
	a.upgrade()
	b := s.newNode("b")
	largest := strings.Repeat("x", 1<<20-len("password"))
	b.apply(secret("large", largest) + reader("large", "a", "large") + reader("on-b", "b", "key") + csiClass + app("db", "b", "csi"))
	a.wantPassword("large", largest)
	b.wantPassword("on-b", second)

	b.start(secret("key", second), "apply", "-f", "-").Wait().Want(0, "unchanged")
	b.apply(secret("key", third))
	a.wantPassword("on-a", third)
	s.wantNotInBackup(first, second, third, largest[:60])
	a.wantNoFileWith(first, second, third)
	b.wantNoFileWith(first, second, third)
}

// lose returns a cluster whose only root has gone, and that root's key.
func lose(t *testing.T) (s *site, key []byte) {
	s = newCluster(t)
	a := s.newNode("a")
	a.apply(secret("key", first) + secret("unused", first) + object("v1", "Secret", "fixed", "immutable: true, stringData: {password: old}"))
	a.server.Stop()
	key, err := os.ReadFile(filepath.Join(a.Root, nodekey.File))
	a.Must(err)
	return s, key
}

func TestSecretsComeBackFromABackupOfAnyNodesKey(t *testing.T) {
	s, key := lose(t)
	b := s.newNode("b")
	b.ok("node", "fence", "a")
	b.ok("node", "forget", "a")
	b.apply(reader("web", "b", "key"), "--wait=false")
	b.await("start belay on a node that has the key (a); if those roots are lost, put a backup of one's node.key", "describe", "pod", "web")
	b.ok("get", "secrets").Want(0, "waiting", "has not been given its key")

	c := s.node("c")
	c.Must(os.WriteFile(filepath.Join(c.Root, nodekey.File), key, 0o600))
	c.serve()
	b.wantPassword("web", first)
}

func TestSecretsThatNobodyCanOpenCanBeReplacedOrDeleted(t *testing.T) {
	s, _ := lose(t)
	b := s.newNode("b")
	b.apply(secret("key", second) + reader("web", "b", "key") + secret("fixed", third) + reader("fixed", "b", "fixed"))
	b.wantPassword("web", second)
	b.wantPassword("fixed", third)
	b.ok("delete", "secret", "unused")
	s.wantNotInBackup(first, second, third)
}

func TestDamagedNodeKeyIsNamedAndStopsOnlySecrets(t *testing.T) {
	s := newCluster(t)
	a, b := s.newNode("a"), s.newNode("b")
	a.apply(secret("key", first))
	path := b.Write(filepath.Join(b.Root, nodekey.File), "half a key")
	b.upgrade()
	b.apply(app("files", "b", "dir"))
	b.apply(reader("web", "b", "key"), "--wait=false")
	b.await("node.key is damaged", "describe", "pod", "web")
	b.start(secret("key", second), "apply", "-f", "-").Wait().Want(1, "nothing was changed", "node.key is damaged")
	b.Must(os.Remove(path))
	b.upgrade()
	b.wantPassword("web", first)
}
