package pool

import (
	"sync"
	"time"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

// configuredLife is how long the configured mounts are cached, so that a burst of calls
// reads systemd's directories once.
const configuredLife = time.Second

var configured struct {
	sync.Mutex
	mounts  []hostconf.Mount
	expires time.Time
}

func configuredMounts() []hostconf.Mount {
	configured.Lock()
	defer configured.Unlock()
	if time.Now().After(configured.expires) {
		// A unit that cannot be read is no reason to withhold every volume.
		configured.mounts, _ = hostconf.Read("/")
		configured.expires = time.Now().Add(configuredLife)
	}
	return configured.mounts
}

// checkConfigured fails if a mount that is configured for the part is missing. It
// ignores those that hold the root itself. With manual, it also requires those that the
// boot does not mount.
func (p part) checkConfigured(manual bool) error {
	all := configuredMounts()
	if len(all) == 0 {
		return nil
	}
	path := hostconf.Resolve(p.path())
	var own []hostconf.Mount
	for _, m := range all {
		m.Manual = m.Manual && !manual
		if !fspath.Contains(hostconf.Toward(m.Point, path), p.pool.Root) {
			own = append(own, m)
		}
	}
	return hostconf.CheckMounted(path, own)
}
