//go:build system

package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/sandbox"
)

var (
	duration = flag.Duration("duration", 15*time.Second, "how long to churn")
	seed     = flag.Uint64("seed", 0, "seed of every choice (default: random)")
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	longestRound = 2 * time.Minute
	churners     = 6
	// cores is how much of the machine the soak takes, with all its processes.
	cores = 0.5
)

// stage is a part of the run. A kill wipes out a process's leaks, so the kills
// end early. The first round that a process lives through is its warm-up.
type stage struct {
	percent                 time.Duration
	killsServe, killsHelper bool
}

var stages = []stage{
	{percent: 35, killsServe: true, killsHelper: true},
	{percent: 10, killsHelper: true},
	{percent: 10, killsHelper: true},
	{percent: 10},
	{percent: 35},
}

func TestSoak(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("seed %d", *seed)
	r := newRig(t)
	seeds := rand.New(rand.NewPCG(*seed, 0))
	began, gauges := time.Now(), newGauges(r)
	defer func() {
		elapsed := time.Since(began)
		t.Logf("seed %d, %s, %.2f cores\n%s\n%s", *seed, elapsed.Round(time.Second), cpuUsed().Seconds()/elapsed.Seconds(), &r.counts, gauges)
	}()
	for _, s := range stages {
		length := *duration * s.percent / 100
		rounds := length/longestRound + 1
		for range rounds {
			r.round(s, length/rounds, seeds)
			sandbox.Eventually(t, r.leftovers)
			gauges.check(s, time.Since(began))
			t.Logf("%s: nothing is left, and nothing has grown", time.Since(began).Round(time.Second))
		}
	}
	r.Must(r.stop())
	r.Must(r.leftNotes())
}

// actor makes one series of choices in a round.
type actor struct {
	*rig
	*rand.Rand
	// over is done once the round's faults have ended.
	over   context.Context
	length time.Duration
}

func newActor(over context.Context, r *rig, seed uint64, length time.Duration) actor {
	return actor{r, rand.New(rand.NewPCG(seed, 0)), over, length}
}

// round begins and ends with nothing declared.
func (r *rig) round(s stage, length time.Duration, seeds *rand.Rand) {
	r.t.Helper()
	shared, err := r.apply("", classes)
	r.Must(err)
	over, end := context.WithCancel(r.ctx)
	defer end()
	var actors sync.WaitGroup
	start := func(part func(actor) error) {
		a := newActor(over, r, seeds.Uint64(), length)
		actors.Go(func() {
			defer r.endIfFailed() // the harness fails a test by ending the goroutine
			r.report(part(a))
		})
	}
	began, used := time.Now(), cpuUsed()
	repeat := func(life func(actor) error) {
		start(func(a actor) error {
			for {
				if err := life(a); err != nil {
					return err
				}
				for over.Err() == nil && (cpuUsed()-used).Seconds() > cores*time.Since(began).Seconds() {
					a.pause(time.Second)
				}
				if over.Err() != nil {
					return nil
				}
			}
		})
	}
	var settled sync.WaitGroup
	for _, k := range kinds {
		settled.Add(1)
		start(func(a actor) error { return a.reside(k, sync.OnceFunc(settled.Done)) })
	}
	settled.Wait()
	for range churners {
		repeat(actor.churn)
	}
	repeat(actor.run)
	repeat(actor.hang)
	start(func(a actor) error {
		defer end()
		return a.makeTrouble(s)
	})
	actors.Wait()
	if r.t.Failed() {
		r.t.FailNow()
	}
	r.Must(r.remove(shared...))
}

// pause waits for a random time up to most, or until the round is over.
func (a actor) pause(most time.Duration) {
	select {
	case <-time.After(time.Duration(a.Int64N(int64(most) + 1))):
	case <-a.over.Done():
	}
}

func (a actor) oneIn(n int) bool { return a.IntN(n) == 0 }

func pick[T any](a actor, from ...T) T { return from[a.IntN(len(from))] }
