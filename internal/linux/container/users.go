package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/belay-storage/belay/internal/linux/hostconf"
	"github.com/belay-storage/belay/mounts"
)

const (
	// recordFile names the PID namespace that holds all users of the root in this boot.
	recordFile   = "sight.json"
	recordFormat = 1
)

type record struct {
	Format int `json:"format"`
	pidNamespace
}

// checking keeps two checks from running at once, since they share the probe's mount
// point.
var checking sync.Mutex

// CheckUsersVisible fails if processes that /proc does not show may be using the root's
// volumes. Running in a PID namespace is not enough for that, since a system container
// holds all users of its own root. Users can be outside only if the root was set up from
// outside, or if its mounts propagate there. The root must have no symlinks, and be
// shared.
// Its volumes are mounted in the subdirectories that mountDirs names.
func CheckUsersVisible(root string, mountDirs []string) error {
	checking.Lock()
	defer checking.Unlock()
	here, err := locateSelf()
	if err != nil {
		return fmt.Errorf("cannot tell which processes belay sees: %w", err)
	}
	file := filepath.Join(root, recordFile)
	var last record
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &last) != nil || last.Boot != here.Boot {
		last = record{}
	}
	switch {
	case last.Format > recordFormat:
		return fmt.Errorf("%s has format %d, and this belay knows %d: use a newer belay", file, last.Format, recordFormat)
	case last.pidNamespace == here:
		return nil
	case here.Depth == 0:
		remember(file, here)
		return nil
	// A container that has started again is as deep as before, and has lost its mounts.
	case last.Format != 0 && (last.Depth < here.Depth || last.Depth == here.Depth && hasVolumesMounted(root, mountDirs)):
		return errHiddenUsers("the root has been used from another PID namespace since the machine started",
			"if nothing out there uses it any more, run: rm "+hostconf.Quote(file))
	}
	switch escapes, err := mountsEscape(root); {
	case err != nil:
		return fmt.Errorf("cannot tell whether the mounts in %s reach processes that belay cannot see: %w", root, err)
	case escapes:
		return errHiddenUsers("the root's mounts propagate to a mount namespace outside this PID namespace",
			"if nothing out there uses them, run: mount --make-rprivate "+hostconf.Quote(holderOf(root)))
	}
	remember(file, here)
	return nil
}

func errHiddenUsers(why, otherwise string) error {
	return errors.New("belay cannot see who uses the volumes, so it unmounts and destroys none: " + why +
		"; run belay on the host, or start it with --pid=host (Kubernetes: hostPID: true); " + otherwise)
}

// remember syncs nothing, since the record is valid for only one boot. On a full disk it
// leaves no record, and the next check asks the kernel again.
func remember(file string, here pidNamespace) {
	data, err := json.Marshal(record{recordFormat, here})
	if err != nil || os.WriteFile(file, data, 0o600) != nil {
		_ = os.Remove(file)
	}
}

func holderOf(path string) string {
	if m, _, err := mounts.At(path); err == nil {
		return m.Path
	}
	return path
}

// hasVolumesMounted assumes that there are some if the table cannot be read.
func hasVolumesMounted(root string, mountDirs []string) bool {
	table, err := mounts.Read()
	return err != nil || slices.ContainsFunc(mountDirs, func(name string) bool {
		dir := filepath.Join(root, name)
		return slices.ContainsFunc(table.Under(dir), func(m mounts.Mount) bool { return m.Path != dir })
	})
}
