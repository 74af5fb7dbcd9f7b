package sim

import (
	"testing"

	"github.com/belay-storage/belay/api"
)

// Each script passes as it is, and breaks a promise once its failure is planted.
func TestChecksCatchTheFiveFailures(t *testing.T) {
	for _, failure := range []struct {
		name    string
		planted plants
		breaks  Promise
		script  func(*scene)
	}{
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
	} {
		t.Run(failure.name, func(t *testing.T) {
			scenario(t, 1, failure.script)
			w := newWorld(1, nil)
			w.plants = failure.planted
			if broken := playScript(w, 1, failure.script); broken == nil || broken.Promise != failure.breaks {
				t.Fatalf("got %v, want a violation of %q", broken, failure.breaks)
			}
		})
	}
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
