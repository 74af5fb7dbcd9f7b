package hostpath

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

const memoFormat = 1

// memo is the file in which a root remembers the filesystem that it first
// published from a path. It outlives the workloads.
type memo struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	// Inside is set if the path is a device, and the filesystem is in it.
	Inside     bool     `json:"inside,omitempty"`
	Filesystem Identity `json:"filesystem"`
}

// memoFile gives a path a file for each way in which it is published.
func memoFile(dir, path string, id Identity) string {
	parts := []string{path}
	switch {
	case id.Disk != "":
		parts = append(parts, "raw")
	case id.Point == "":
		parts = append(parts, "inside")
	}
	return filepath.Join(dir, layout.Paths, layout.Hash(parts...)+".json")
}

func readMemo(file string) (m memo, err error) {
	data, err := os.ReadFile(file)
	switch {
	case err != nil:
		return m, err
	case json.Unmarshal(data, &m) != nil || m.Format == 0:
		return m, fmt.Errorf("%s, which names a path's disk, is damaged: check that the right disk is mounted, and remove that file", file)
	case m.Format > memoFormat:
		return m, fmt.Errorf("%s has format %d, and this belay knows %d: use a newer belay", file, m.Format, memoFormat)
	default:
		return m, nil
	}
}

func (m memo) write(dir string) error {
	m.Format = memoFormat
	data, err := json.MarshalIndent(m, "", "  ")
	if err == nil {
		err = durable.MakeDir(filepath.Join(dir, layout.Paths))
	}
	if err != nil {
		return err
	}
	return durable.WriteFile(memoFile(dir, m.Path, m.Filesystem), append(data, '\n'))
}

// firstMemo keeps two first publishes from each writing their own.
var firstMemo sync.Mutex

// recognise is Busy if a path was first published from another filesystem. If the path was
// never published and keep is set, it records this filesystem.
func recognise(dir, path string, found Identity, keep bool) error {
	inside := found.Point == "" && found.Disk == ""
	firstMemo.Lock()
	defer firstMemo.Unlock()
	first, err := readMemo(memoFile(dir, path, found))
	switch {
	case errors.Is(err, fs.ErrNotExist) && keep:
		return memo{Path: path, Inside: inside, Filesystem: found}.write(dir)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case first.Filesystem.allows(found) && first.Filesystem.Boot != found.Boot && keep:
		return memo{Path: path, Filesystem: found}.write(dir)
	case first.Filesystem.allows(found):
		return nil
	case found.Disk != "":
		return base.Errorf(driver.Busy, "%s is another disk (%s) than the one first published from there (%s): "+
			"attach that one, and belay will go on; or accept this one with `belay volume accept %s`", path, found, first.Filesystem, hostconf.Quote(path))
	}
	return base.Errorf(driver.Busy, "%s is on another filesystem (%s) than the one first published from there (%s): "+
		"mount that one, and belay will go on; or accept this one with `belay volume accept %s`", path, found, first.Filesystem, hostconf.Quote(path))
}

func (m memo) identifyAgain() (Identity, error) {
	if m.Filesystem.Disk != "" {
		return identifyRawAt(m.Path)
	}
	now, err := identifyPath(m.Path, m.Inside)
	if err == nil && m.Inside && now.Point != "" {
		err = errNoDevice(m.Path)
	}
	return now, err
}

// Accept makes a root expect the filesystems that are now at the paths which it
// has published from, at or beneath top. It needs no lock: a publish reads a
// memo anew each time, and never replaces one. It returns nothing if there is
// no such path.
func Accept(dir, top string) ([]api.Acceptance, error) {
	entries, err := os.ReadDir(filepath.Join(dir, layout.Paths))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var done []api.Acceptance
	var changed []memo
	var unread error
	resolved := hostconf.Resolve(top)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		m, err := readMemo(filepath.Join(dir, layout.Paths, entry.Name()))
		if err != nil {
			unread = err // it may be another path's
			continue
		}
		if !fspath.Contains(top, m.Path) && !fspath.Contains(resolved, hostconf.Toward(m.Path, resolved)) {
			continue
		}
		now, err := m.identifyAgain()
		if err != nil {
			return nil, err
		}
		acceptance := api.Acceptance{Path: m.Path, Was: m.Filesystem.String(), Now: now.String(), Changed: !m.Filesystem.allows(now)}
		m.Filesystem = now
		if acceptance.Changed {
			changed = append(changed, m)
		}
		done = append(done, acceptance)
	}
	if len(done) == 0 {
		return nil, unread
	}
	// Nothing is written until every path has been examined, so an error above changes
	// nothing.
	for _, m := range changed {
		if err := m.write(dir); err != nil {
			return nil, fmt.Errorf("%w; other paths may have been accepted, and it is safe to repeat", err)
		}
	}
	return done, nil
}
