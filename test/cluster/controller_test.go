//go:build system

package cluster

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestControllerIsElectedAmongNodesWithTheService(t *testing.T) {
	s := newSite(t, etcdtest.Options{})
	a := s.node("a", testdriver.Config{Services: testdriver.NodeOnly})
	a.declare(s.volume("db", once), pod("db", "a"))
	a.awaitWorkload("db", "the controller service of driver")

	b := s.node("b", testdriver.Config{})
	a.awaitNode("b", `"controller":true`)
	a.write("db")
	c := s.node("c", testdriver.Config{})
	b.powerOff()
	a.awaitNode("c", `"controller":true`)
	a.apply(pod("db", "c"))
	c.wantData("db")
}

func TestNewControllerDetachesWhatWasDeletedWhileNoneRan(t *testing.T) {
	s := newSite(t, etcdtest.Options{})
	credentials := map[string]string{"token": "open sesame"}
	config := testdriver.Config{Secrets: map[testdriver.Method]map[string]string{testdriver.Attach: credentials, testdriver.Detach: credentials}}
	a := s.node("a", config)
	b := s.node("b", testdriver.Config{Services: testdriver.NodeOnly})
	c := s.node("c", testdriver.Config{Services: testdriver.NodeOnly})
	const secretRef = "controllerPublishSecretRef: {namespace: default, name: key}"
	doomed := []string{
		"apiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData: {token: open sesame}\n",
		s.volume("plain", once, secretRef), pod("plain", "b"),
		s.volume("lost", once, secretRef), pod("lost", "c"),
		s.volume("unrecorded", once, secretRef),
	}
	b.apply(doomed...)

	// The controller dies between the driver's work and its own write.
	a.driver.Inject(testdriver.Fault{Method: testdriver.Attach, Volume: "unrecorded", After: true, Stall: true})
	b.declare(pod("unrecorded", "b"))
	a.driver.WaitStalled(1)
	a.powerOff()

	b.start(strings.Join(append(doomed, pod("unrecorded", "b")), "---\n"), "delete", "-f", "-", "--wait=false").Wait().Want(0)
	c.powerOff()
	b.ok("node", "fence", "c", "--wait=false")
	b.ok("node", "forget", "c")
	s.wantAttached("plain", "b")
	s.wantAttached("unrecorded", "b")
	s.wantAttached("lost", "c")

	d := s.node("d", config)
	s.awaitNothingLeft(b, d)
	await(d, d.api.Volumes(), "", `"items":[]`)
	await(d, d.api.Secrets(), "", `"items":[]`)
}

func TestNewControllerFinishesADetachThatWasNotRecorded(t *testing.T) {
	s, a, b := pair(t)
	c := s.node("c", testdriver.Config{})
	a.apply(s.volume("db", once), pod("db", "b"))
	b.write("db")
	if s.controller(b) == c {
		a, c = c, a
	}
	a.driver.Inject(testdriver.Fault{Method: testdriver.Detach, After: true, Stall: true})
	a.declare(pod("db", c.name))
	a.driver.WaitStalled(1)
	a.powerOff()
	c.wantData("db")
	s.wantAttached("db", c.name)
}

func TestAuditMendsALostAttachmentAndLeavesAForeignOne(t *testing.T) {
	s, a, b := pair(t, "--audit=100ms")
	a.apply(s.volume("db", once), pod("db", "b"), s.volume("spare", once))
	s.storage.AddForeignAttachment("spare", "stranger")
	await(b, b.api.Volumes(), "spare", "attached to stranger, which belay did not do")

	s.storage.LoseAttachment("db", "b")
	s.awaitAttached("db", "b")
	s.wantAttached("spare", "stranger")
	if calls := s.storage.Calls(testdriver.Detach); len(calls) > 0 {
		t.Fatalf("the audit detached: %v", calls)
	}
}

func TestAuditUndoesADeposedControllersLateAttach(t *testing.T) {
	s, a, b := pair(t)
	a.driver.Inject(testdriver.Fault{Method: testdriver.Attach, Late: true})
	a.declare(s.volume("db", once), pod("db", "b"))
	a.driver.WaitStalled(1)
	a.server.Kill()
	b.ok("delete", "pod", "db", "--wait=false")
	c := s.node("c", testdriver.Config{}, "--audit=100ms")
	await(c, c.api.Workloads(), "", `"items":[]`)
	await(c, c.api.Attachments(), "", `"items":[]`)

	a.driver.Release()
	s.awaitAttached("db")
	if late := s.storage.Calls(testdriver.Attach)[0]; !late.OK() {
		t.Fatalf("the late attach did not land: %v", late)
	}
}
