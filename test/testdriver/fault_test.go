package testdriver_test

import (
	"errors"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/belay-storage/belay/test/sandbox"
	"github.com/belay-storage/belay/test/testdriver"
)

func TestStallsBeforeOrAfterTheWork(t *testing.T) {
	for after, mounts := range map[bool]int{false: 0, true: 1} {
		c := start(t, testdriver.Config{})
		c.do(t, create, attach)
		c.Inject(testdriver.Fault{Method: testdriver.Stage, Stall: true, After: after})
		result, _ := c.inBackground(stage)
		if stalled := c.WaitStalled(1); stalled[0].StagingPath != c.staging || c.Calls(testdriver.Stage)[0].OK() {
			t.Errorf("stalled: %v; recorded: %v", stalled, c.Calls())
		}
		wantMounts(t, c.staging, mounts)
		c.Release()
		wantMounts(t, c.staging, 1)
		must(t, <-result)
	}
}

func TestStalledCallIsDroppedWithItsCaller(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.do(t, create, attach)
	c.Inject(testdriver.Fault{Stall: true})
	_, giveUp := c.inBackground(stage)
	c.WaitStalled(1)
	giveUp()
	sandbox.Eventually(t, func() error {
		if c.Calls(testdriver.Stage)[0].Code != codes.Canceled {
			return errors.New("the call goes on")
		}
		return nil
	})
	c.Release()
	wantMounts(t, c.staging, 0)
}

// landLate gives up on a step, makes others, and only then lets the first land.
func (c *caller) landLate(t *testing.T, late step, meanwhile ...step) {
	c.Inject(testdriver.Fault{Late: true, Times: 1})
	result, giveUp := c.inBackground(late)
	c.WaitStalled(1)
	giveUp()
	wantCode(t, <-result, codes.Canceled)
	c.do(t, meanwhile...)
	c.Release()
}

func TestLateCallLandsAfterItsOppositeAndBlamesNobody(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.do(t, create)
	c.landLate(t, attach, detach)
	if v := c.Volumes()[0]; len(v.Attached) != 1 {
		t.Errorf("the attach did not land: %v", v)
	}
	c.do(t, attach, stage)
	c.landLate(t, unstage, unstage, stage)
	wantMounts(t, c.staging, 0)
	c.do(t, publish)
}

func TestFailureHitsOneVolumeSoManyTimes(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.Inject(testdriver.Fault{Volume: "another", Code: codes.Internal})
	c.Inject(testdriver.Fault{Method: testdriver.Stage, Volume: c.handle, Code: codes.Unavailable, Times: 2})
	c.Inject(testdriver.Fault{Method: testdriver.Stage, Code: codes.Aborted, After: true})
	c.do(t, create, attach)
	wantCode(t, c.stage(), codes.Unavailable)
	wantCode(t, c.stage(), codes.Unavailable)
	wantMounts(t, c.staging, 0)
	wantCode(t, c.stage(), codes.Aborted)
	wantMounts(t, c.staging, 1)
	c.Clear()
	c.do(t, stage)
}

func TestLieAboutAStageHandsOutTheBareDirectory(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.do(t, create, attach)
	must(t, writeCanary(c.VolumeDir(c.handle)))
	c.Inject(testdriver.Fault{Lie: true, Times: 1})
	c.do(t, stage, publish)
	wantMounts(t, c.staging, 0)
	wantMounts(t, c.target, 1)
	if hasCanary(c.target) {
		t.Error("the target shows the volume")
	}
	c.do(t, unpublish, stage, publish)
	if !hasCanary(c.target) {
		t.Error("the target does not show the volume after an honest stage")
	}
}

func TestLostAndForeignAttachmentsBlameNobody(t *testing.T) {
	c := start(t, testdriver.Config{})
	c.do(t, create, attach)
	c.LoseAttachment(c.handle, c.nodeID)
	wantCode(t, c.stage(), codes.FailedPrecondition)
	c.AddForeignAttachment(c.handle, "stranger")
	wantCode(t, c.attach(), codes.FailedPrecondition)
	if v := c.Volumes()[0]; !slices.Equal(v.Attached, []string{"stranger"}) {
		t.Error(v)
	}
	c.LoseAttachment(c.handle, "stranger")
	c.do(t, attach, stage)
}
