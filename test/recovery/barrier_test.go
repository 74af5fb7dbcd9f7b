package recovery

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/test/sandbox"
)

// world sums up all that belay can have done outside its store.
func (r *rig) world() string {
	return fmt.Sprintf("calls %v, journal %s, points %v, mounts %v", r.driver.Calls(),
		layout.Hash(r.read(r.file(layout.Journal))), slices.Concat(r.glob("staging/*"), r.glob("workloads/*"), r.glob("volumes/*/*")), r.Mounts())
}

func TestNothingIsDoneOrAnsweredBeforeTheStoreIsSynced(t *testing.T) {
	t.Parallel()
	for name, request := range map[string]func(*rig) error{
		"apply":  func(r *rig) error { return r.up(pod("new", data("spare"), scratch)) },
		"delete": func(r *rig) error { return r.down(workloadRef("db")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.startDriver()
			r.serve("BELAY_STALL=store.before:" + r.Dir + "/stall")
			canaries := r.live("db", onCSI("db", scratch)+claim("spare", "test"))
			// A result is written a moment after the workload is ready.
			var before string
			sandbox.Eventually(t, func() error {
				before = r.world()
				if time.Sleep(100 * time.Millisecond); r.world() != before {
					return fmt.Errorf("still at work: %s", before)
				}
				return nil
			})

			stall, answer := r.Write("stall", ""), make(chan error, 1)
			go func() { answer <- request(r) }()
			// No event says that nothing has happened.
			select {
			case err := <-answer:
				t.Fatalf("the request was answered: %v", err)
			case <-time.After(time.Second):
			}
			if now := r.world(); now != before {
				t.Fatalf("before the request: %s\nbefore its sync: %s", before, now)
			}

			r.server.Kill()
			if err := <-answer; err == nil {
				t.Fatal("a request succeeded that was never stored")
			}
			r.Must(os.Remove(stall))
			r.serve()
			r.Must(r.ready(workloadRef("db")))
			for _, c := range canaries {
				r.WantFile(c.dir+"/password", c.text)
			}
			r.Must(request(r))
		})
	}
}

// failWrites makes every write to the store and the journal fail, and returns what ends that.
func (r *rig) failWrites() (mend func()) {
	var old unix.Rlimit
	r.Must(unix.Prlimit(r.server.PID(), unix.RLIMIT_FSIZE, nil, &old))
	r.Must(unix.Prlimit(r.server.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 8 << 10, Max: old.Max}, nil))
	return func() { r.Must(unix.Prlimit(r.server.PID(), unix.RLIMIT_FSIZE, &old, nil)) }
}

func TestFailedSyncIsMadeUpForOnceTheDiskWorks(t *testing.T) {
	r := withDriver(t)
	r.Must(r.up(onCSI("db") + claim("spare", "test")))
	calls, mend := len(r.driver.Calls()), r.failWrites()
	if err := r.up(pod("new", data("spare"))); err == nil {
		t.Fatal("a request succeeded that could not be stored")
	}
	if now := r.driver.Calls(); len(now) != calls {
		t.Fatalf("the driver was called: %v", now[calls:])
	}
	mend()
	r.Must(r.up(pod("new", data("spare"))))
	r.Must(r.down(workloadRef("new"), workloadRef("db")))
	sandbox.Eventually(t, r.Leftovers)
}
