package trash

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
)

const (
	clockFile = "clock.json"
	// saveEvery bounds the time that a reboot takes off the clock, while belay runs.
	saveEvery = 10 * time.Minute
)

// clock counts how long the machine has run since a bin was made. Entries age by it,
// since the date can jump by years either way.
type clock struct {
	Format  int           `json:"format"`
	Elapsed time.Duration `json:"elapsed"`
	moment
	// unsaved is how far the clock is ahead of its file.
	unsaved time.Duration
}

// moment is what the machine's clocks said at one time.
type moment struct {
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
	Date   time.Time     `json:"date"`
}

// readMoment is a variable so that tests can make time pass, and jump.
var readMoment = func() (moment, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var uptime unix.Timespec
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime))
	return moment{strings.TrimSpace(string(boot)), time.Duration(uptime.Nano()), time.Now().UTC()}, err
}

// since returns the time that has surely passed.
func (m moment) since(earlier moment) time.Duration {
	if m.Boot == earlier.Boot {
		return max(0, m.Uptime-earlier.Uptime)
	}
	// The uptime alone would not do: the pool may have come from another machine.
	return max(0, min(m.Uptime, m.Date.Sub(earlier.Date)))
}

// readClock starts from the time of the latest entry if the file is lost.
func (b bin) readClock(latest time.Duration) (clock, error) {
	now, err := readMoment()
	if err != nil {
		return clock{}, err
	}
	var saved clock
	switch err := readJSON(filepath.Join(string(b), clockFile), &saved, &saved.Format); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamaged):
		return clock{format, latest, now, saveEvery}, nil
	case err != nil:
		return clock{}, err
	}
	passed := now.since(saved.moment)
	c := clock{format, max(latest, saved.Elapsed+passed), now, passed}
	if saved.Boot != now.Boot {
		c.unsaved = saveEvery // until it is saved, a date that was set back holds the clock still
	}
	return c, nil
}

func (b bin) saveClock(c clock) error {
	return durable.WriteFile(filepath.Join(string(b), clockFile), model.Encode(c))
}
