package sim

import (
	"slices"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
)

func TestRestartBetweenUnpublishAndUnstageKeepsVolumeAttached(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.user.delete(s.db.ref())
		s.before("Unstage")
		s.a.restart()
		s.barred["Unstage"] = true
		s.settle()
		s.require(!s.a.pointOf(s.db).exists && s.staging(s.a).mount != nil, "only the staging mount is left")
		s.require(len(s.volume().attached) == 1 && s.a.attachment(s.volume()).Held, "the volume is still held and attached")
	})
}

func TestFencedNodeReplaysTeardownBeforeTakingVolumeAgain(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		s.user.fence(s.a)
		s.settle()
		s.require(len(s.volume().attached) == 0, "the fence lets the volume be detached")
		s.user.resume(s.a)
		s.settle()
		s.a.start()
		s.before("Stage")
		s.require(s.staging(s.a).called == undone && s.a.pointOf(s.db).called == undone, "the old stage and publish were undone first")
	})
}

func TestMountWithNoRecordOrMarkerBlocksDetach(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.db)
		s.a.loseJournal(true)
		for _, p := range s.a.points {
			p.marker = nil
		}
		s.a.start()
		s.user.apply(s.second, s.b)
		s.settle()
		s.require(s.a.isReady(s.db) && !s.b.isReady(s.second), "the volume stays where it is mounted")
		s.require(slices.Equal(s.volume().attached, []*machine{s.a}), "it is attached there alone")
	})
}

func TestEmptyRecordAndMarkersDoNotBlockDeletion(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.a.crash()
		s.a.journal.records[s.data.id()] = []byte{}
		for _, p := range s.a.points {
			p.marker = []byte{}
		}
		s.user.delete(s.db.ref())
		s.a.start()
		s.settle()
		s.require(!s.exists(s.db) && len(s.a.mounted()) == 0 && len(s.volume().attached) == 0, "all is torn down")
	})
}

func TestSweepLeavesWhatTeardownStillNeeds(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.user.delete(s.db.ref())
		s.without(s.before("inside Unstage"), func() {
			s.auditAll()
			s.require(s.staging(s.a).exists && s.a.journal.read(s.data.id()).covers(s.staging(s.a)), "the point and its record are kept")
		})
	})
}

func TestVolumeInUseSurvivesRemovalRightAfterRestart(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		mount := s.a.pointOf(s.db).mount
		s.a.restart()
		s.user.release(s.a, s.db.name)
		s.user.destroy(s.data.name)
		s.user.delete(ref(api.KindClaim, s.data.name))
		s.settle()
		s.require(s.a.pointOf(s.db).mount == mount && s.volume().exists, "the mount and the data are untouched")
	})
}

func TestUnstageThatOutlivesItsDeadlineIsMended(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.script["Unstage"], s.barred["a late Unstage"] = landsLate, true
		s.user.delete(s.db.ref())
		s.before("inside Unstage")
		s.up(s.a, s.second)
		clear(s.barred)
		s.settle()
		s.require(s.staging(s.a).mount == nil, "the late call takes the new staging mount")
		s.csi.naive = true
		s.up(s.a, s.db, s.second)
	})
}

func TestNotFoundEndsTeardownOnlyOnceNothingIsMounted(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		mount := s.a.pointOf(s.db).mount
		s.script["Unpublish"] = forgets
		s.user.delete(s.db.ref())
		s.before("Clear")
		s.a.pointOf(s.db).mount = mount
		s.before("Unpublish")
		s.require(s.exists(s.db) && s.staging(s.a).mount != nil, "the teardown waits for the kernel's word")
		s.script["Unpublish"] = forgets
		s.settle()
		s.require(!s.exists(s.db), "the workload is gone")
	})
}

func TestRebootBringsBackWantedVolumesAndUndoesTheRest(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		logs := s.user.addClaim(claim{kind: s.csi, access: api.ReadWriteOnce, reclaim: api.Retain})
		logger := s.user.addWorkload(use{claim: logs})
		s.up(s.a, s.db, logger)
		s.a.powerOff(true)
		s.user.delete(logger.ref())
		s.a.start()
		s.settle()
		s.require(s.a.isReady(s.db), "the wanted volume is back, whatever its device is now")
		for _, p := range []*point{s.a.pointOf(logger), s.a.at(layout.Point{Volume: logs.id()})} {
			s.require(!p.exists && p.called == undone, "the other has had its calls, and left no directory")
		}
	})
}

func TestOnlyNodeLocalVolumesComeBackWithoutTheStore(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		static := s.user.addWorkload(use{claim: s.user.addClaim(claim{kind: disk, access: api.ReadWriteOnce})})
		s.up(s.a, s.db, static)
		s.a.partition(true)
		s.a.powerOff(false)
		s.a.start()
		s.settle()
		s.require(s.a.isReady(static) && s.staging(s.a).mount == nil, "only the node-local volume is set up")
	})
}

func TestLostStoreUnmountsNothingAndSameManifestAdopts(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		mount := s.a.pointOf(s.db).mount
		s.loseStore()
		s.a.start()
		s.auditAll()
		s.require(s.a.noteOn(s.db).State == api.StateUnknown && len(s.volume().attached) == 1, "the workload is unknown, and keeps its volume")
		s.up(s.a, s.db)
		s.require(s.a.pointOf(s.db).mount == mount, "the mount is adopted in place")
		s.user.delete(s.db.ref())
		s.settle()
		s.require(len(s.a.mounted()) == 0 && len(s.volume().attached) == 0, "deleting it cleans up fully")
	})
}

func TestFullJournalStillDeletes(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		scratch := s.user.addWorkload(use{kind: emptyDir})
		s.up(s.a, s.db)
		s.a.journal.full = true
		s.user.apply(scratch, s.a)
		s.settle()
		s.require(s.a.says(scratch, errFull.Error()), "new work says why it waits")
		s.user.delete(s.db.ref())
		s.user.delete(scratch.ref())
		s.settle()
		s.require(!s.exists(s.db) && !s.exists(scratch), "both workloads are gone")
	})
}

func TestDeadMountIsSetUpAgainOnlyOnceFree(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.csi.stats = true
		s.up(s.a, s.db)
		s.a.bindElsewhere(s.a.pointOf(s.db))
		s.a.breakFilesystem(s.staging(s.a).mount.filesystem)
		s.settle()
		s.require(len(s.a.mounted()) == 0 && s.a.says(s.db, "container"), "the volume waits for the container, and says so")
		s.a.foreign = nil
		s.settle()
		s.require(s.a.isReady(s.db) && !s.a.noteOn(s.db).Volumes[0].NeedsRestart.IsZero(), "it is back, and the workload is flagged")
	})
}

func TestSecondSELinuxLabelIsRefusedAlsoAfterRestart(t *testing.T) {
	for _, byMount := range []bool{false, true} {
		scenario(t, 1, func(s *scene) {
			s.db.setLabel(1)
			s.second.setLabel(2)
			s.user.configure(s.csi, api.DriverSpec{SELinuxMount: byMount})
			s.up(s.a, s.db)
			s.require((s.staging(s.a).mount.label == s.db.uses[0].label) == byMount, "the label is a mount option if the driver takes that")
			s.user.apply(s.second, s.a)
			for _, upset := range []func(){func() {}, s.a.crash, func() { s.a.loseJournal(true) }} {
				upset()
				s.a.start()
				s.settle()
				s.require(s.a.isReady(s.db) && s.a.pointOf(s.second).mount == nil, "only the first workload has the volume")
				s.require(s.a.says(s.second, "SELinux", s.db.ref().String(), s.second.ref().String()), "the refusal names both workloads")
			}
			s.user.delete(s.db.ref())
			s.settle()
			s.require(s.a.isReady(s.second), "the second has it once the first is gone")
		})
	}
}

func TestHungMountIsLeftAloneAndDelaysNoOther(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		other := s.user.addWorkload(use{claim: s.user.addClaim(claim{kind: s.csi, access: api.ReadWriteOnce, reclaim: api.Retain})})
		s.up(s.a, s.db)
		mount := s.a.pointOf(s.db).mount
		mount.hung = true
		s.auditAll()
		s.require(s.a.says(s.db, string(api.StepUnknown)), "a mount that does not answer is unknown")
		s.a.restart()
		s.up(s.a, other)
		s.require(s.a.pointOf(s.db).mount == mount, "it is left as it is")
	})
}
