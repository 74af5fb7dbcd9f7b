//go:build system

package upgrade

import "testing"

func TestProtectionAndTheTrashWaitForTheUpgrade(t *testing.T) {
	s := newCluster(t)
	a, b := mixed(s)
	a.handOver(b)
	b.ok("volume", "create", "db")
	b.run("volume", "protect", "db").Want(1, waits)
	b.ok("volume", "destroy", "db").Want(0, "deleted for good")

	b.ok("volume", "create", "db")
	a.upgrade()
	s.awaitFormat2()
	a.ok("volume", "protect", "db")
	b.run("volume", "destroy", "db").Want(1, "is protected")
	a.ok("volume", "unprotect", "db")
	a.ok("volume", "destroy", "db").Want(0, "in the trash")
	a.ok("volume", "undelete", "db")
}
