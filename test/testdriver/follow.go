package testdriver

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
)

// Ended returns the calls that have ended since it was last called. Unlike Calls,
// it costs no more for there having been many before.
func (d *Driver) Ended() []Call {
	d.tb.Helper()
	calls, next, err := d.Config.backend().endedAfter(d.followed)
	d.must(err)
	d.followed = next
	return calls
}

// endedAfter returns the calls whose ends are recorded after an offset, and the
// offset to go on from.
func (b backend) endedAfter(offset int64) (calls []Call, next int64, err error) {
	record, err := os.Open(filepath.Join(b.dir, recordFile))
	if err != nil {
		return nil, offset, err
	}
	defer record.Close()
	lines := json.NewDecoder(io.NewSectionReader(record, offset, math.MaxInt64-offset))
	for next = offset; ; next = offset + lines.InputOffset() {
		var c Call
		switch err := lines.Decode(&c); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // or still being written
			return calls, next, nil
		case err != nil:
			return nil, offset, err
		case !c.End.IsZero():
			calls = append(calls, c)
		}
	}
}
