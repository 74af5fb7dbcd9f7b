package sim

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/belay-storage/belay/internal/apiserver"
)

const (
	clusterName = "sim"
	rootPath    = "/belay"
)

var (
	start      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	background = context.Background()
)

// world is all that exists in one run.
type world struct {
	// founded is set once there has been a store.
	founded bool

	random *rand.Rand
	now    time.Time
	trace  io.Writer
	serial int
	// terms counts the elections.
	terms int
	// fences is set if controllers have a fence command.
	fences bool
	// embeds is set if the one machine runs the real store of a sole host.
	embeds bool
	// broken is the first promise that did not hold.
	broken *Violation

	store    *fakeStore
	backend  *backend
	machines []*machine
	user     *user

	scheduler
	weather
	plants
}

// Violation is a promise that did not hold.
type Violation struct {
	Promise Promise
	Detail  string
}

func (v *Violation) Error() string { return string(v.Promise) + ": " + v.Detail }

// Promise names what a check holds belay to.
type Promise string

const (
	durableIntent   Promise = "intent is durable before each call"
	syncedFirst     Promise = "nothing relies on a commit before its sync"
	inTopology      Promise = "a volume stays within its topology"
	subPathFirst    Promise = "a subPath is unmounted before its volume"
	noBlindTeardown Promise = "nothing is torn down unless its source said so"
	noBusyDetach    Promise = "nothing in use is unstaged or detached"
	oneWriter       Promise = "there are never two writers"
	oneLabel        Promise = "a volume has one SELinux label"
	callOrder       Promise = "calls keep CSI's order, one at a time"
	readyIsVerified Promise = "ready means verified"
	dataIsKept      Promise = "data is deleted only when its owner said so"
	ownData         Promise = "a claim gets its own data, under a name that is used once"
	secretsStayIn   Promise = "secrets are written nowhere"
	noneIsDelayed   Promise = "a stuck volume delays no other"
	converges       Promise = "all that is wanted becomes ready"
	comesToRest     Promise = "nothing is repeated for ever"
	nothingLeaks    Promise = "nothing is forgotten"
	noPanic         Promise = "nothing panics"
)

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: start, trace: trace}
	w.store = newStore(w)
	w.backend = &backend{world: w, kinds: []*kind{dir, disk, emptyDir, secretFiles, nfs}}
	w.barred = map[string]bool{}
	w.script = map[string]fate{}
	w.user = &user{world: w, services: map[string]*apiserver.Service{},
		madeFor: map[string]*claim{}, condemned: map[string]bool{}, givenUp: map[string]bool{}}
	return w
}

// play runs a story to its end or to the first violation.
func (w *world) play(story func()) (broken *Violation) {
	defer func() {
		if cause := recover(); cause != nil && w.broken == nil {
			w.violate(noPanic, "%v\n%s", cause, debug.Stack())
		}
		w.dismissWorkers()
		broken = w.broken
	}()
	story()
	return nil
}

// violate notes a violation. The run ends after the present step, so that the
// code under test is never unwound.
func (w *world) violate(promise Promise, format string, args ...any) {
	if w.broken == nil {
		w.broken = &Violation{promise, fmt.Sprintf(format, args...)}
		w.say("VIOLATION %v", w.broken)
	}
}

func (w *world) stopIfBroken() {
	if w.broken != nil {
		panic(w.broken)
	}
}

func (w *world) say(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%8.3f %s\n", w.now.Sub(start).Seconds(), fmt.Sprintf(format, args...))
	}
}

// unique returns a number that the run has not used.
func (w *world) unique() int {
	w.serial++
	return w.serial
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// pick returns the zero value if there is nothing to choose from.
func pick[T any](w *world, from []T) (chosen T) {
	if len(from) > 0 {
		chosen = from[w.random.IntN(len(from))]
	}
	return chosen
}

func find[T any](among []*T, test func(*T) bool) *T {
	if i := slices.IndexFunc(among, test); i >= 0 {
		return among[i]
	}
	return nil
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(each T) bool { return each == item })
}

func (w *world) machine(name string) *machine {
	return find(w.machines, func(m *machine) bool { return m.name == name })
}
