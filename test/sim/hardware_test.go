package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/belay-storage/belay/api"
)

func TestRootInNewVMIsAttachedThereAndDetachedFromTheOld(t *testing.T) {
	for machines := 1; machines <= 2; machines++ {
		scenario(t, machines, func(s *scene) {
			s.up(s.a, s.db, s.second)
			s.moveRoot(s.a)
			s.a.start()
			s.settle()
			s.require(s.a.isReady(s.db) && slices.Equal(s.volume().attached, []*machine{s.a}), "the volume follows the root")
		})
	}
}

func TestVolumeInUseStaysAttachedWhenTheDriverRenamesItsNode(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		mounted := s.a.pointOf(s.db).mount
		s.a.crash()
		s.renameAtDriver(s.a)
		s.a.start()
		s.up(s.a, s.second)
		s.require(s.a.isReady(s.db) && s.a.pointOf(s.db).mount == mounted, "the workload keeps its mount")
		s.a.powerOff(false)
		s.a.start()
		s.settle()
		s.require(s.a.attachment(s.volume()).NodeID == s.a.nodeID(), "it takes the new ID once it is free")
	})
}

func TestFencingTheOldNameOfReinstalledHostDetachesNothingThatItUses(t *testing.T) {
	for _, access := range []api.AccessMode{api.ReadWriteOnce, api.ReadWriteMany} {
		scenario(t, 2, func(s *scene) {
			s.data.access = access
			s.leader(s.b)
			s.up(s.b, s.db)
			heir := s.reinstall(s.b)
			s.user.apply(s.second, heir)
			s.settle()
			s.user.fence(s.b)
			s.settle()
			s.auditAll()
			s.sleepUntil(s.now.Add(time.Hour))
			s.auditAll()
			s.require(heir.isReady(s.second) && s.b.attachment(s.volume()) == nil, "the new name has the volume")
		})
	}
}

func TestControllerDoesNotPowerOffTheOldNameOfReinstalledHost(t *testing.T) {
	scenario(t, 2, func(s *scene) {
		s.fences = true
		s.up(s.b, s.db)
		s.a.restart()
		s.user.apply(s.db, s.reinstall(s.b))
		s.settle()
		s.require(!s.b.everDoomed, "the machine is left on")
	})
}

func TestChecksCatchCopiedRootThatPassesForTheOriginal(t *testing.T) {
	script := func(s *scene) {
		s.up(s.a, s.db)
		s.copyRoot(s.a)
	}
	scenario(t, 2, script)
	w := newWorld(1, nil)
	w.identicalMachines = true
	if broken := playScript(w, 2, script); broken == nil || broken.Promise == noPanic {
		t.Fatalf("got %v, want a violation", broken)
	}
}
