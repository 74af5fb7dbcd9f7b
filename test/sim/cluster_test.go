package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestWorkloadDeletedWhileNoControllerRanIsDetached(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.user.apply(s.db, s.a)
		s.before("inside Attach")
		s.until("the driver has attached", func() bool { return len(s.volume().attached) > 0 })
		s.a.crash()
		s.b.crash()
		s.user.delete(s.db.ref())
		s.heal()
		s.settle()
		s.require(len(s.volume().attached) == 0 && !s.exists(s.db), "the attach that was never recorded as done is undone")
	})
}

func TestSilentNodeKeepsItsVolume(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		s.a.partition(true)
		s.user.apply(s.db, s.b)
		s.settle()
		s.sleepUntil(s.now.Add(30 * day))
		s.auditAll()
		s.require(s.a.pointOf(s.db).mount != nil && slices.Equal(s.volume().attached, []*machine{s.a}), "time permits nothing")
	})
}

func TestControllerFencesSilentNodeThatBlocksAnother(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.fences = true
		s.up(s.a, s.db)
		s.b.restart()
		s.a.partition(true)
		s.settle()
		s.sleepUntil(s.now.Add(time.Hour))
		s.settle()
		s.require(!s.a.everDoomed, "a silent node that blocks nobody is left alone")
		s.script["PowerOff"] = failsBefore
		s.up(s.b, s.db)
		s.require(s.a.everFenced, "the volume moved by a fence")
	})
}

func TestTombstoneUndoesDeposedLeadersLateAttach(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.leader(s.b)
		s.user.apply(s.db, s.a)
		s.without(s.before("inside Attach"), func() {
			s.store.leader.end()
			s.a.process.lead()
			s.user.delete(s.db.ref())
			s.settle()
			s.require(!s.exists(s.db), "the new leader has finished")
		})
		s.runFor(time.Second)
		s.require(len(s.volume().attached) == 1, "the late attach lands")
		s.auditAll()
		s.require(len(s.volume().attached) == 0, "the audit undoes it")
	})
}

func TestNodeAheadOfRestoredStoreChangesNothingUntilNewEpoch(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.backUp()
		s.up(s.a, s.db)
		s.rewind(s.store.backup.clone())
		s.settle()
		s.require(s.a.process.node.StoreIsOlder() && s.a.says(s.db, "belay cluster restored"), "the node names the command")
		s.newEpoch()
		s.user.apply(s.second, s.b)
		s.settle()
		s.require(stored[model.Attachment](s.world, model.AttachmentKey("a", s.data.id())).Held, "the node states its hold again")
		s.require(!s.b.isReady(s.second), "the other node waits")
	})
}

func TestNodeThatStoppedCleanlyIsNeverFenced(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.fences = true
		s.up(s.a, s.db)
		s.a.stop()
		s.b.restart()
		s.user.apply(s.db, s.b)
		s.runFor(day)
		s.require(!s.a.everDoomed && s.a.pointOf(s.db).mount != nil, "its workload runs on")
	})
}

func TestAuditRemakesLostAttachment(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.a.dropAttachment(s.volume())
		s.settle()
		s.require(s.a.isReady(s.db) && len(s.volume().attached) == 1, "the volume is attached and mounted again")
	})
}

func TestAuditReportsForeignAttachmentAndLeavesIt(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		v := s.volume()
		v.attached = append(v.attached, s.b)
		s.auditAll()
		note, _ := s.store.leader.board.Get(model.AttachmentKey(s.a.name, v.id))
		s.require(strings.Contains(note.Reason, "attached to b"), "the other node is named")
		s.user.delete(s.db.ref())
		s.auditAll()
		s.require(slices.Equal(v.attached, []*machine{s.b}), "only belay's own attachment is undone")
		s.b.unplug(v)
	})
}

func TestVolumeUnderTwoNamesStaysOnOneNode(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		once := []api.AccessMode{api.ReadWriteOnce}
		twin := api.Workload{Meta: meta(s.second.name)}
		twin.Spec.Volumes = []api.WorkloadVolume{{Name: s.second.uses[0].name, Claim: "twin"}}
		s.user.store("a second name for the volume", api.Objects{
			Volumes: []api.Volume{{Meta: api.Meta{Name: "twin"}, Spec: api.VolumeSpec{
				AccessModes: once, CSI: &api.CSI{Driver: s.csi.Name, Handle: s.volume().handle},
			}}},
			Claims:    []api.Claim{{Meta: meta("twin"), Spec: api.ClaimSpec{Volume: "twin", AccessModes: once}}},
			Workloads: []api.Workload{twin},
		}, s.b)
		s.settle()
		s.require(s.b.says(s.second, string(api.StepAttach)), "the second name waits")
		s.user.delete(s.db.ref())
		s.user.delete(ref(api.KindClaim, s.data.name))
		s.settle()
		s.require(s.b.isReady(s.second) && s.volume().exists, "the data is not reclaimed under the other name")
	})
}

// CSI has no fencing token, so this cannot be prevented, only mended.
func TestDeposedLeadersLateDetachIsMendedByAudit(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.leader(s.b)
		s.up(s.a, s.db)
		s.user.delete(s.db.ref())
		s.without(s.before("inside Detach"), func() {
			s.store.leader.end()
			s.a.process.lead()
			s.up(s.a, s.second)
		})
		s.runFor(time.Second)
		s.require(s.a.pointOf(s.second).mount.dead, "the late detach cuts the workload off")
		s.settle()
		s.require(s.a.isReady(s.second) && !s.a.noteOn(s.second).Volumes[0].NeedsRestart.IsZero(), "it is set up again, and flagged")
	})
}

func TestDeposedLeaderBeginsNoCall(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.leader(s.b)
		s.barred[lostLease], s.barred[electing] = true, true
		s.depose()
		s.a.process.lead()
		s.user.apply(s.db, s.a)
		s.until("the workload is ready", func() bool {
			s.require(len(s.b.process.calling) == 0, "the old leader leaves its successor's work alone")
			return s.a.isReady(s.db)
		})
	})
}

func TestFenceInBackupDoesNotSpeakForNodeResumedSince(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		s.user.fence(s.b)
		s.backUp()
		s.user.resume(s.b)
		s.b.start()
		s.up(s.b, s.db)
		s.b.partition(true)
		s.restore()
		s.settle()
		s.require(!s.a.isReady(s.db), "the volume waits for the node that may have it")
		s.user.fence(s.b)
		s.settle()
		s.require(s.a.isReady(s.db), "a new fence ends the wait")
	})
}
