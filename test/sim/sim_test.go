package sim

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	oneSeed   = flag.Uint64("seed", 0, "play this seed alone, and print its trace")
	firstSeed = flag.Uint64("first", 1, "the first seed to play")
	seedCount = flag.Uint64("seeds", 3_000, "how many seeds to play")
	traceDir  = flag.String("traces", "", "write each seed's trace to a file in this directory, to compare two versions of belay")
	keepGoing = flag.Int("failures", 5, "stop after this many failing seeds")
)

func TestSeedsKeepEveryPromise(t *testing.T) {
	if *oneSeed != 0 {
		if broken := Run(*oneSeed, os.Stdout); broken != nil {
			t.Fatal(broken)
		}
		return
	}
	// A run's heap is tiny, so by default the collector would run all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var (
		players  sync.WaitGroup
		taken    atomic.Uint64
		failures atomic.Int64
	)
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for i := taken.Add(1); i <= *seedCount && failures.Load() < int64(*keepGoing); i = taken.Add(1) {
				seed := *firstSeed + i - 1
				if broken := runAndKeep(t, seed); broken != nil {
					failures.Add(1)
					t.Errorf("-seed %d: %s", seed, short(broken.Error()))
				}
			}
		})
	}
	players.Wait()
}

func runAndKeep(t *testing.T, seed uint64) *Violation {
	if *traceDir == "" {
		return Run(seed, nil)
	}
	var trace bytes.Buffer
	broken := Run(seed, &trace)
	if err := os.WriteFile(filepath.Join(*traceDir, strconv.FormatUint(seed, 10)), trace.Bytes(), 0o644); err != nil {
		t.Error(err)
	}
	return broken
}

func TestSeedReplaysExactly(t *testing.T) {
	var traces []string
	for seed := range uint64(60) {
		var first, second bytes.Buffer
		if !reflect.DeepEqual(Run(seed, &first), Run(seed, &second)) || first.String() != second.String() {
			t.Fatalf("seed %d gave two traces", seed)
		}
		silent, traced := newWorld(seed, nil), newWorld(seed, &second)
		same := reflect.DeepEqual(silent.play(silent.randomStory), traced.play(traced.randomStory))
		if !same || silent.steps != traced.steps || silent.random.Uint64() != traced.random.Uint64() {
			t.Fatalf("seed %d goes another way when it is traced", seed)
		}
		if slices.Contains(traces, first.String()) {
			t.Fatalf("seed %d repeats an earlier seed's trace", seed)
		}
		traces = append(traces, first.String())
	}
}
