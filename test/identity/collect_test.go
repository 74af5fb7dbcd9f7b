package identity

import (
	"path/filepath"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestCollectorKeepsThePathsThatTheRootDeclares(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	local, host := h.Write("srv/pg/data/canary", "kept"), h.Write("srv/logs/canary", "kept")
	h.Write("srv/job/junk", "")
	h.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: pg}, spec: {storageClassName: test, capacity: {storage: 1Gi},
 accessModes: [ReadWriteOnce], local: {path: ` + filepath.Dir(local) + "}}}\n" + claim("db") + pod("logs", "{name: logs, hostPath: {path: "+filepath.Dir(host)+"}}"))
	h.OK("node", "drain")
	h.Run("gc", "srv", "--older-than", "1ms").Want(1, "volume pg has its data in", "workload logs has its data in", "removed srv/job")
	h.WantFile(local, "kept")
	h.WantFile(host, "kept")
}
