package doctor

import (
	"errors"
	"sync"
	"time"
)

// answerTimeout is how long a filesystem has to answer one call.
const answerTimeout = 3 * time.Second

var errNoAnswer = errors.New("its filesystem does not answer")

// overdue holds the keys of the calls that timed out and have not returned. It outlasts a
// run, so that a hung mount costs one thread and not one per run.
var overdue sync.Map

// bounded gives up on a call after limit, and does not make it again under the
// same key until it has returned.
func bounded[T any](key string, limit time.Duration, call func() (T, error)) (T, error) {
	var none T
	if _, stuck := overdue.Load(key); stuck {
		return none, errNoAnswer
	}
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = call()
	}()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return value, err
	case <-timer.C:
		overdue.Store(key, true)
		go func() {
			<-done
			overdue.Delete(key)
		}()
		return none, errNoAnswer
	}
}
