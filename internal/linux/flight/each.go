package flight

import (
	"sync"
	"time"
)

// The lanes keep many questions from crowding out other work. One that takes longer
// than its turn stops counting against them, so that it holds up no other.
const (
	lanes = 16
	turn  = 50 * time.Millisecond
)

// Each calls ask with each number below count, a few at a time, and waits for all.
func Each(count int, ask func(int)) {
	taken := make(chan struct{}, lanes)
	var all sync.WaitGroup
	for i := range count {
		taken <- struct{}{}
		leave := sync.OnceFunc(func() { <-taken })
		slow := time.AfterFunc(turn, leave)
		all.Go(func() {
			defer slow.Stop()
			defer leave()
			ask(i)
		})
	}
	all.Wait()
}
