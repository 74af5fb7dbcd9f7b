package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
)

func TestDeadStageUnderTwoWorkloadsIsMended(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.csi.naive = true
		s.up(s.a, s.db, s.second)
		s.a.crash()
		s.a.breakFilesystem(s.staging(s.a).mount.filesystem)
		s.a.start()
	})
}

func TestUnmountDuringPublishIsNoticedWithoutAudit(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.user.apply(s.db, s.a)
		publish := s.before("Finish")
		s.until("the mount is verified", func() bool { return publish.returned })
		s.without(publish, func() {
			s.a.unmount(s.a.pointOf(s.db))
			s.settle()
		})
	})
}

func TestWriteToStoreThatIsThenRestoredIsForgotten(t *testing.T) {
	for _, answered := range []bool{false, true} {
		scenario(t, 2, func(s *scene) {
			s.user.apply(s.db, s.a)
			hold := s.before("node's Commit")
			s.barred[s.a.process.watch.name] = true
			for range 5 {
				s.user.drain(s.b)
				s.user.resume(s.b)
			}
			s.backUp()
			for range 10 {
				s.user.drain(s.b)
				s.user.resume(s.b)
			}
			s.until("the hold is written", func() bool { return hold.returned })
			if answered {
				s.finish(hold)
			}
			s.without(hold, func() {
				s.restore()
				clear(s.barred)
				s.settle()
			})
		})
	}
}

func TestListingOlderThanOwnWriteIsNotTakenForRestore(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.user.apply(s.db, s.a)
		s.before("node's Commit")
		watch := s.a.process.watch
		watch.interrupt()
		watch.deliver()
		s.barred[watch.name] = true
		s.before("Stage")
	})
}

func TestCreateWaitsForThatOfAnEarlierTerm(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.user.apply(s.db, s.a)
		s.without(s.before("inside Create"), func() {
			old := s.store.leader
			old.end()
			old.process.lead()
			s.runFor(time.Minute)
		})
	})
}

func TestMarkerFromBeforeRestoreDoesNotFreezeTheNode(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.backUp()
		for range 20 {
			s.user.rotateSecret()
		}
		s.up(s.a, s.db)
		s.restore()
		s.settle()
		s.a.loseJournal(true)
		s.a.start()
		s.settle()
		s.require(!s.a.process.node.StoreIsOlder(), "one epoch is enough")
	})
}

func TestReadWriteOncePodWaitsForWorkloadThatTheStoreLost(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.data.access = api.ReadWriteOncePod
		s.up(s.a, s.db)
		s.loseStore()
		s.a.start()
		s.user.apply(s.second, s.a)
		s.settle()
		s.require(s.a.says(s.second, "ReadWriteOncePod", s.db.ref().String()), "the newcomer says who has the volume")
		s.user.release(s.a, s.db.name)
		s.up(s.a, s.second)
	})
}

func TestSecretVolumeFollowsRestoredStore(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.user.addWorkload(use{kind: secretFiles}))
		s.backUp()
		for range 20 {
			s.user.rotateSecret()
		}
		s.settle()
		s.restore()
		s.settle()
		s.user.rotateSecret()
	})
}

func TestDamageToOneRecordDoesNotWedgeAnothersTeardown(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.barred["Unstage"] = true
		s.user.delete(s.db.ref())
		s.settle()
		s.user.apply(s.second, s.a)
		s.settle()
		s.a.crash()
		s.a.journal.records[layout.Hash("another")] = []byte("{")
	})
}

func TestReleaseWaitsUntilDroppedRecordIsOffTheDisk(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		scratch := s.user.addWorkload(use{kind: emptyDir})
		s.user.apply(scratch, s.a)
		write := s.before("Journal")
		s.without(write, func() {
			s.user.delete(scratch.ref())
			s.settle()
		})
		s.until("the first intent is on disk", func() bool { return write.returned })
		s.a.crash()
	})
}

func TestRecordDroppedWhileAnEarlierDeletionIsWrittenBecomesDurable(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		shared := use{claim: s.user.addClaim(claim{kind: dir, access: api.ReadWriteOnce})}
		first, second := s.user.addWorkload(shared), s.user.addWorkload(shared)
		s.up(s.a, first)
		s.user.delete(first.ref())
		s.before("Clear")
		s.barred["Journal"] = true
		s.settle()
		s.user.apply(second, s.a)
		s.settle()
		s.user.delete(second.ref())
		s.settle()
	})
}

func TestNewStoreDetachesNothingBeforeTheNodeHasStatedItsHolds(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.loseStore()
		s.a.start()
		holding := func() *task { return find(s.tasks, func(t *task) bool { return t.call.Step == string(api.StepHold) }) }
		s.until("the node states its hold", func() bool { return holding() != nil })
		s.without(holding(), func() {
			s.user.apply(s.db, s.a)
			s.settle()
			s.user.delete(s.db.ref())
			s.settle()
			s.require(len(s.volume().attached) == 1, "the staged volume stays attached")
		})
	})
}

func TestSecretReadBeforeARestoreIsReadAgainAfterIt(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.up(s.a, s.user.addWorkload(use{kind: secretFiles}))
		s.backUp()
		for range 20 {
			s.user.rotateSecret()
		}
		s.without(s.before("Finish"), func() {
			s.restore()
			s.settle()
		})
		s.settle()
		s.user.rotateSecret()
	})
}

func TestLateAttachIsUndoneThoughOnlyTheNodeRememberedTheAttachment(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.leader(s.a)
		s.backUp()
		s.up(s.a, s.db)
		s.store.leader.end()
		s.b.process.lead()
		s.without(s.before("inside Attach"), func() {
			s.restore()
			s.a.process.lead()
			s.settle()
			s.up(s.a, s.db)
			s.user.delete(s.db.ref())
			s.settle()
			s.require(len(s.volume().attached) == 0, "the new leader has detached")
		})
		s.runFor(time.Second)
		s.require(len(s.volume().attached) == 1, "the late attach lands")
		s.auditAll()
		s.require(len(s.volume().attached) == 0, "the audit undoes it")
	})
}

func TestMountThatAFailedPublishReplacedIsNotTornDown(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		keys := s.user.addWorkload(use{kind: secretFiles})
		s.up(s.a, keys)
		s.user.rotateSecret()
		s.before("Prepare")
		s.barred["a mount event"] = true
		s.a.unmount(s.a.points...)
		s.script["Finish"] = failsAfter
		s.until("the publish has failed", func() bool { return s.a.says(keys, "injected") })
		clear(s.barred)
		s.settle()
	})
}

func TestWorkloadInTheWrongZoneDoesNotKeepTheClaimFromAnother(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.splitIntoZones()
		s.data.zone = s.b.zone
		s.user.apply(s.db, s.a)
		s.settle()
		s.up(s.b, s.second)
	})
}

func TestRawVolumeFollowsMovedRootThoughItsRecordIsLost(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.data.raw = true
		s.up(s.a, s.db)
		s.a.loseJournal(true)
		s.moveRoot(s.a)
		s.a.start()
		s.settle()
		s.require(s.a.isReady(s.db), "the volume is attached to the new machine")
	})
}

func TestVolumeDoesNotFollowItsRootToAnotherZone(t *testing.T) {
	for _, attaches := range []bool{false, true} {
		scenario(t, 2, func(s *scene) {
			s.csi.Attaches = attaches
			s.csi.Lists = attaches
			s.splitIntoZones()
			s.up(s.a, s.db)
			s.moveRoot(s.a)
			s.a.crash()
			s.a.zone = s.b.zone
			s.a.start()
			s.settle()
			note, _ := s.store.leader.board.Get(model.AttachmentKey(s.a.name, s.data.id()))
			s.require(strings.Contains(note.Reason, zoneKey), "the attachment says which zone it needs")
		})
	}
}

func TestMarkerFromBeforeARootMovedDoesNotReplaceTheNewAttachment(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		old := s.staging(s.a).marker
		s.moveRoot(s.a)
		s.a.start()
		s.before("inside Attach")
		s.until("the new machine has the volume", func() bool { return slices.Contains(s.volume().attached, s.a) })
		s.a.powerOff(false)
		s.a.loseJournal(true)
		// A power cut can undo the removal of a directory.
		s.staging(s.a).exists = true
		s.staging(s.a).marker = old
		s.newEpoch()
		s.a.start()
	})
}
