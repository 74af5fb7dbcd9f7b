package testdriver_test

import (
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/testdriver"
)

func with(change func(*caller)) step {
	return func(c *caller) error { change(c); return nil }
}

func wantViolation(t *testing.T, c *caller, err error, want string) {
	t.Helper()
	violations := c.Violations()
	if err == nil || len(violations) != 1 || !strings.Contains(violations[0].Violation, want) {
		t.Fatalf("the call gave %v and the violations are %v; want one about %q", err, violations, want)
	}
}

func TestFailsACallerThatBreaksTheSpec(t *testing.T) {
	unanswered := with(func(c *caller) {
		c.Inject(testdriver.Fault{After: true, Code: codes.Internal, Times: 1})
		_ = c.stage()
	})
	for want, steps := range map[string][]step{
		"has not been attached":    {stage},
		"has not been staged":      {attach, publish},
		"not been staged on":       {attach, unanswered, publish},
		"still published":          {attach, stage, publish, unstage},
		"still staged":             {attach, stage, detach},
		"still in use":             {attach, deleteIt},
		"single-node volume":       {attach, with(func(c *caller) { c.nodeID = "node-2" }), attach},
		"the publish context is":   {attach, with(func(c *caller) { c.attachment = nil }), stage},
		"staging path":             {attach, func(c *caller) error { return os.Remove(c.staging) }, stage},
		"target's parent":          {attach, stage, with(func(c *caller) { c.target += "/missing/target" }), publish},
		"no node ID":               {attach, with(func(c *caller) { c.nodeID = "" }), detach},
		"already staged":           {attach, stage, with(func(c *caller) { c.staging = os.TempDir() }), stage},
		"repeated with":            {attach, stage, publish, with(func(c *caller) { c.readOnly = true }), publish},
		"VOLUME_MOUNT_GROUP":       {with(func(c *caller) { c.capability.GetMount().VolumeMountGroup = "1" }), attach},
		"already has its 1 volume": {attach, with(func(c *caller) { c.handle = "other"; c.AddVolume(c.handle) }), attach},
	} {
		t.Run(want, func(t *testing.T) {
			c := start(t, testdriver.Config{AllowViolations: true, MaxVolumes: 1})
			c.do(t, create)
			c.do(t, steps[:len(steps)-1]...)
			wantViolation(t, c, steps[len(steps)-1](c), want)
		})
	}
}

func TestFailsASecondCallInFlight(t *testing.T) {
	c := start(t, testdriver.Config{AllowViolations: true})
	c.do(t, create, attach)
	c.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true})
	first, _ := c.inBackground(stage)
	c.WaitStalled(1)
	wantViolation(t, c, c.unstage(), "still in flight")
	c.Release()
	must(t, <-first)
}

func TestNodesShareABackend(t *testing.T) {
	for name, noAttach := range map[string]bool{"attached": false, "staged only": true} {
		t.Run(name, func(t *testing.T) {
			up := []step{attach, stage, publish}
			if noAttach {
				up = up[1:]
			}
			a := start(t, testdriver.Config{AllowViolations: true, NoAttach: noAttach})
			b := start(t, testdriver.Config{AllowViolations: true, NoAttach: noAttach, Backend: a.Config.Backend, NodeID: "node-2"})
			a.do(t, create)
			a.do(t, up...)
			must(t, writeCanary(a.target))
			wantViolation(t, a, up[0](b), "still in use on node-1")

			if noAttach {
				b.PowerOff(a.nodeID)
			} else {
				a.reason = csi.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE
				a.do(t, detach)
			}
			b.do(t, up...)
			a.do(t, unpublish, unstage)
			wantMounts(t, a.staging, 0)
			if !hasCanary(b.target) {
				t.Error("the data did not follow the volume")
			}
		})
	}
}

func TestRequiresSecretsAndRecordsOnlyTheirKeys(t *testing.T) {
	secrets := map[string]string{"password": "hunter2"}
	c := start(t, testdriver.Config{Secrets: map[testdriver.Method]map[string]string{testdriver.Stage: secrets}})
	c.do(t, create, attach)
	wantCode(t, c.stage(), codes.Unauthenticated)
	c.secrets = secrets
	c.Inject(testdriver.Fault{Code: codes.Internal, EchoSecrets: true, Times: 1})
	if err := c.stage(); err == nil || !strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the secret was not echoed: %v", err)
	}
	c.do(t, stage)
	record, err := os.ReadFile(c.Config.Backend + "/calls.jsonl")
	if must(t, err); strings.Contains(string(record), "hunter2") || !strings.Contains(string(record), "password") {
		t.Errorf("the record is %s", record)
	}
}
