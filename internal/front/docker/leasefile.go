package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"
)

const (
	leaseFile   = "docker-mounts.json"
	leaseFormat = 1
)

type leaseData struct {
	Format    int             `json:"format"`
	Mounts    []*lease        `json:"mounts"`
	Exclusive map[string]bool `json:"exclusive"`
}

// openLeases loads the leases of the last belay, for the volumes that are still mounted.
// After a reboot there are none, and their callers have ended too.
func openLeases(path string, grace time.Duration, shown func(name string) bool, log *slog.Logger) (*leases, error) {
	var old leaseData
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &old)
	}
	if old.Format > leaseFormat {
		return nil, fmt.Errorf("%s has format %d, and this belay knows only %d; run the newer belay", path, old.Format, leaseFormat)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Info("the list of Docker's mounts cannot be read, so only containers keep their volumes", "path", path, "error", err)
	}
	l := &leases{path: path, log: log, grace: grace, now: time.Now, settled: time.Now().Add(grace), exclusive: map[string]bool{}}
	l.live = slices.DeleteFunc(old.Mounts, func(e *lease) bool { return e == nil || e.State == mounting || !shown(e.Name) })
	for name, exclusive := range old.Exclusive {
		if shown(name) {
			l.exclusive[name] = exclusive
		}
	}
	return l, nil
}

// save needs no sync, since the file matters only until a reboot. It fails no
// request, so that a full disk stops no container.
func (l *leases) save() {
	data, err := json.Marshal(leaseData{leaseFormat, l.live, l.exclusive})
	if err == nil {
		err = os.WriteFile(l.path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(l.path+".new", l.path)
	}
	if err != nil {
		l.log.Warn("the list of Docker's mounts cannot be saved", "error", err)
	}
}
