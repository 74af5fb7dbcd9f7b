//go:build system

package etcd

import (
	"fmt"
	"testing"

	"github.com/belay-storage/belay/test/etcdtest"
	"github.com/belay-storage/belay/test/sandbox"
)

func TestHistoryIsTrimmedUnlessOthersUseEtcd(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	trimmed := func() bool {
		first := commit(t, c.Store(), fill(0, 1, 1))
		for range 5 {
			commit(t, c.Store(), fill(0, 1, 1))
		}
		must(t, c.Trim(t.Context(), 3))
		recent, err := c.Remembers(t.Context(), first+4)
		if err != nil || !recent {
			t.Fatalf("the latest revisions are gone (%v)", err)
		}
		remembers, err := c.Remembers(t.Context(), first+1)
		must(t, err)
		return !remembers
	}
	if !trimmed() {
		t.Error("the history of an etcd that is belay's alone was kept")
	}
	_, err := c.conn.Put(t.Context(), "/other", "")
	must(t, err)
	if trimmed() {
		t.Error("the history of others was dropped")
	}
}

func TestFullnessFollowsTheQuota(t *testing.T) {
	_, c := start(t, etcdtest.Options{})
	for range 3 {
		commit(t, c.Store(), fill(0, 1, 700_000))
	}
	sandbox.Eventually(t, func() error {
		if part := c.Fullness(t.Context()); part*defaultQuota < 2e6 || part*defaultQuota > 4e6 {
			return fmt.Errorf("etcd is taken to be %f full", part)
		}
		return nil
	})
}
