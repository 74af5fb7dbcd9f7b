package dockerplugin

import (
	"testing"
	"time"
)

func TestLeaseWaitsOutTheContainersOtherMounts(t *testing.T) {
	const grace = 30 * time.Second
	now := time.Unix(0, 0)
	l := newLeases(grace, func() time.Time { return now })
	after := func(pause time.Duration, name string, want bool) {
		t.Helper()
		if now = now.Add(pause); l.keeps(name) != want {
			t.Fatalf("after %v, %s is kept: %v", now.Sub(time.Unix(0, 0)), name, !want)
		}
	}
	l.begin("first", "a")(true)
	for _, slow := range []string{"second", "third"} {
		end := l.begin(slow, "a")
		after(3*grace, "first", true)
		end(true)
	}
	after(grace-time.Second, "first", true)
	after(2*time.Second, "first", false)

	// Quick mounts add nothing, so a busy host still releases in time.
	l.begin("leaked", "b")(true)
	for range 30 {
		after(time.Second, "leaked", true)
		l.begin("busy", "c")(true)
	}
	after(time.Second, "leaked", false)

	// Nor do failures add without end.
	l.begin("leaked", "b")(true)
	for range 7 {
		end := l.begin("hung", "d")
		now = now.Add(longCall)
		end(false)
	}
	after(0, "leaked", false)
	after(2*grace-time.Second, "hung", true)
	after(2*time.Second, "hung", false)
}
