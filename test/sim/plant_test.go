package sim

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/model"
)

// failure is a script that passes as it is, and breaks a promise once a fault is planted.
type failure struct {
	name    string
	planted plants
	breaks  Promise
	script  func(*scene)
}

func requireCaught(t *testing.T, machines int, failures []failure) {
	t.Helper()
	for _, f := range failures {
		t.Run(f.name, func(t *testing.T) {
			scenario(t, machines, f.script)
			w := newWorld(1, nil)
			w.plants = f.planted
			if broken := playScript(w, machines, f.script); broken == nil || broken.Promise != f.breaks {
				t.Fatalf("got %v, want a violation of %q", broken, f.breaks)
			}
		})
	}
}

func TestChecksCatchTheFiveFailures(t *testing.T) {
	requireCaught(t, 1, []failure{
		{"collected through a mount", plants{recursiveClear: true}, dataIsKept, func(s *scene) {
			s.up(s.a, s.db)
			s.script["Unpublish"] = lies
			s.user.delete(s.db.ref())
		}},
		{"a guard that is not enough", plants{sharedGuard: true}, noneIsDelayed, func(s *scene) {
			other := s.user.addWorkload(use{claim: s.user.addClaim(claim{kind: dir, access: api.ReadWriteOnce})})
			s.up(s.a, s.db, other)
			s.stuck = s.volume()
			s.user.delete(s.db.ref())
			s.user.delete(other.ref())
			s.requireConvergence()
			s.stuck = nil
		}},
		{"a missed deletion", plants{forgetfulController: true}, nothingLeaks, func(s *scene) {
			s.data.reclaim = api.Retain
			s.a.storeRoom = 0 // so that each commit is on disk when it shows
			s.up(s.a, s.db)
			s.user.delete(s.db.ref())
			s.until("the node has let go", func() bool { return !s.a.attachment(s.volume()).Held })
			s.a.crash()
		}},
		{"an invisible mount", plants{blindHost: true}, readyIsVerified, func(s *scene) {
			s.csi.naive, s.script["Stage"] = true, lies
			s.up(s.a, s.db)
		}},
		{"amnesia after a restart", plants{amnesia: true}, callOrder, func(s *scene) {
			s.up(s.a, s.db)
			s.user.delete(s.db.ref())
			s.before("Unstage")
			s.a.powerOff(false)
		}},
	})
}

func TestChecksCatchRelianceOnUnsyncedCommits(t *testing.T) {
	requireCaught(t, 1, []failure{
		{"a call before the sync", plants{noBarrier: true}, syncedFirst, func(s *scene) {
			s.barred[syncing] = true
			s.user.apply(s.db, s.a)
			s.settle()
		}},
		{"an answer before the sync", plants{lyingDisk: true}, syncedFirst, func(s *scene) {
			s.a.storeRoom = 0
			s.user.rotateSecret()
		}},
	})
}

func TestChecksCatchMishandledSubPaths(t *testing.T) {
	up := func(s *scene) {
		s.db.uses[0].subPath = "part"
		s.up(s.a, s.db)
	}
	requireCaught(t, 1, []failure{
		{"ready without it", plants{unboundSubPath: true}, readyIsVerified, up},
		{"its volume goes first", plants{keptSubPath: true}, subPathFirst, up},
		{"left behind", plants{strandedSubPath: true}, nothingLeaks, func(s *scene) {
			scratch := s.user.addWorkload(use{kind: emptyDir, subPath: "part"})
			s.up(s.a, scratch)
		}},
	})
}

func TestChecksCatchMishandledRawVolumes(t *testing.T) {
	moveWhileOpen := func(s *scene) {
		s.data.raw = true
		s.up(s.a, s.db)
		s.a.bindElsewhere(s.a.pointOf(s.db))
		s.user.apply(s.db, s.b)
		s.settle()
		s.require(!s.b.isReady(s.db) && s.a.says(s.db, "still open"), "the move waits for the device to be closed")
		s.a.foreign = nil
		s.up(s.b, s.db)
	}
	requireCaught(t, 2, []failure{
		{"detached while open", plants{unseenOpener: true}, noBusyDetach, moveWhileOpen},
		{"a second writer", plants{unseenOpener: true}, oneWriter, func(s *scene) {
			s.data.kind = s.addDriver(model.DriverInfo{Stages: true})
			s.db.uses[0].kind = s.data.kind
			s.a.restart()
			s.b.restart()
			moveWhileOpen(s)
		}},
	})
}

func TestChecksCatchVolumesOutsideTheirTopology(t *testing.T) {
	useElsewhere := func(s *scene) {
		s.splitIntoZones()
		s.up(s.a, s.db)
		s.user.delete(s.db.ref())
		s.user.apply(s.second, s.b)
		s.settle()
		s.require(strings.Contains(s.whyNot(s.second, s.b), zoneKey), "the workload says which zone it needs")
	}
	requireCaught(t, 2, []failure{
		{"attached elsewhere", plants{untoldZone: true}, inTopology, useElsewhere},
		{"staged elsewhere", plants{untoldZone: true}, inTopology, func(s *scene) {
			s.csi.Attaches = false
			s.csi.Lists = false
			useElsewhere(s)
		}},
		{"made elsewhere", plants{wrongZone: true}, inTopology, func(s *scene) {
			s.splitIntoZones()
			s.data.zone = s.b.zone
			s.up(s.b, s.db)
		}},
	})
}

func TestChecksCatchSecretInDriversError(t *testing.T) {
	w := newWorld(1, nil)
	w.indiscreetDriver = true
	broken := playScript(w, 1, func(s *scene) {
		s.data.secrets = true
		s.up(s.a, s.db)
	})
	if broken == nil || broken.Promise != secretsStayIn {
		t.Fatalf("got %v, want a violation of %q", broken, secretsStayIn)
	}
}
