package sim

import "testing"

// unsynced makes a request, and lets all happen that can before its sync.
func (s *scene) unsynced(request func()) {
	s.barred[syncing] = true
	e := s.store.embedded
	s.require(e.disk.revision == s.store.revision, "all is synced before the request")
	s.script[requesting] = stalls
	request()
	s.settle()
	s.require(e.disk.revision < s.store.revision, "the request is not synced")
}

func TestCrashLosesUnsyncedDeletionAndKeepsTheMount(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		mount, before := s.a.pointOf(s.db).mount, s.store.revision
		s.unsynced(func() { s.user.delete(s.db.ref()) })
		s.require(s.store.revision > before+1, "the planners have run ahead")
		s.a.restart()
		clear(s.barred)
		s.settle()
		s.require(s.a.isReady(s.db) && s.a.pointOf(s.db).mount == mount, "the workload is as it was")
		s.require(!s.a.process.node.StoreIsOlder(), "the store is not taken for a restored one")
	})
}

func TestRequestWhoseSyncFailsIsWrittenByTheNext(t *testing.T) {
	scenario(t, 1, func(s *scene) {
		s.up(s.a, s.db)
		s.unsynced(func() { s.user.delete(s.db.ref()) })
		s.script[syncing] = failsBefore
		clear(s.barred)
		s.settle()
		s.require(len(s.script) == 0, "a sync has failed")
		s.a.restart()
		s.require(!s.exists(s.db) && len(s.a.mounted()) == 0, "the deletion is done, and durable")
	})
}
