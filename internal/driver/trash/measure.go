package trash

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// measureAtOnce is how long Put measures. It is a variable for the tests.
var measureAtOnce = 50 * time.Millisecond

// unmeasuredFile marks an entry that was too large for that, and is left to Tend.
const unmeasuredFile = "unmeasured"

// measure returns the room that the paths take, or nil if ctx ends first. What cannot
// be read is left out.
func measure(ctx context.Context, paths ...string) *int64 {
	var sum int64
	for _, path := range paths {
		bytes, _ := treewalk.Space(ctx, path)
		sum += bytes
	}
	if ctx.Err() != nil {
		return nil
	}
	return &sum
}

// size returns the room that an entry takes, and measures it if nobody has.
func (e entry) size(ctx context.Context) (int64, error) {
	l, err := e.label()
	if err == nil && l.Bytes != nil {
		return *l.Bytes, nil
	}
	bytes := measure(ctx, e.path())
	if bytes == nil {
		return 0, ctx.Err()
	}
	if err == nil {
		l.Bytes = bytes
		_ = e.relabel(l) // on a full disk, it is measured again when its size is needed
	}
	return *bytes, nil
}

func (e entry) relabel(l label) error {
	return e.bin.locked(func() error {
		// A new label would offer an entry whose emptying has begun.
		if !e.offered() {
			return nil
		}
		return durable.WriteFile(e.path(labelFile), model.Encode(l))
	})
}

func (e entry) measureLate(ctx context.Context) error {
	if _, err := e.size(ctx); err != nil {
		return err
	}
	if err := os.Remove(e.path(unmeasuredFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
