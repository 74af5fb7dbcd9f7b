//go:build system

package cluster

import "testing"

// The volume is on b, the controller on a, and the commands are given on c.
func TestTrashAndProtectionWorkFromAnyNode(t *testing.T) {
	s, a, b := pair(t)
	a.awaitNode("a", `"controller":true`)
	c := s.machine("c")
	c.join()
	b.ok("volume", "create", "db")
	b.apply(pod("db", "b"))
	b.write("db")
	b.ok("delete", "pod", "db")

	c.ok("volume", "protect", "db")
	a.run("volume", "destroy", "db").Want(1, "is protected")
	c.ok("volume", "unprotect", "db")
	c.ok("volume", "destroy", "db").Want(0, "in the trash until")
	c.server.Stop()
	c.ok("get", "trash").Want(0, " db ", " b ")
	c.ok("volume", "undelete", "db")
	a.apply(pod("db", "b"))
	b.wantData("db")

	a.ok("delete", "pod", "db")
	a.ok("volume", "destroy", "db")
	b.server.Stop()
	a.ok("get", "trash").Want(0, "the trash of node b may hold more")
	b.serve()
	a.awaitNode("b", `"ready"`)
	c.ok("volume", "destroy", "db", "--now")
	b.ok("get", "trash").Want(0, "no trash")
}
