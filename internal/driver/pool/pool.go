// Package pool remembers which disks hold a root's built-in volumes, so that a
// disk which is missing is never taken for an empty one.
package pool

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

const (
	poolFormat = 1
	// poolMemos is the directory in which a root remembers where its pool is.
	poolMemos = "pools"
	// markPrefix starts with a dot, as no volume's name does.
	markPrefix = ".belay-pool-"
)

// poolKinds are the directories of the pool that hold volumes.
var poolKinds = []string{builtin.Dir, builtin.Disk, builtin.EmptyDir}

// poolMemo says where one directory of the pool was found.
type poolMemo struct {
	Format int `json:"format"`
	// Mark names an empty file that belay left on the disk which was mounted or
	// linked there, and is empty for a plain directory. Unlike a UUID it works on
	// every filesystem, and follows the data when that is copied to a new disk.
	Mark string `json:"mark,omitempty"`
}

func (m poolMemo) String() string {
	if m.Mark == "" {
		return "a plain directory"
	}
	return "the disk that holds " + m.Mark
}

// poolDir is the pool, or a directory in it. Either can be a disk of its own.
type poolDir struct{ root, kind string }

// poolDirs returns the pool and the directories of the given kinds, or of all.
func poolDirs(root string, kinds ...string) []poolDir {
	if len(kinds) == 0 {
		kinds = poolKinds
	}
	dirs := []poolDir{{root, ""}}
	for _, kind := range kinds {
		dirs = append(dirs, poolDir{root, kind})
	}
	return dirs
}

func (p poolDir) path() string { return filepath.Join(p.root, layout.Volumes, p.kind) }

func (p poolDir) memoFile() string {
	return filepath.Join(p.root, poolMemos, strings.TrimSuffix(layout.Volumes+"-"+p.kind, "-")+".json")
}

// separate reports whether the directory is a mount or a link.
func (p poolDir) separate() bool {
	if hostconf.IsMounted(p.path()) {
		return true
	}
	_, err := os.Readlink(p.path())
	return err == nil
}

func (p poolDir) isEmpty() bool {
	entries, _ := os.ReadDir(p.path())
	return len(entries) == 0
}

// memo returns nil if the directory has not been used.
func (p poolDir) memo() (*poolMemo, error) {
	data, err := os.ReadFile(p.memoFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var m poolMemo
	switch err := json.Unmarshal(data, &m); {
	case m.Format > poolFormat:
		return nil, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", p.memoFile(), m.Format, poolFormat)
	case err != nil || m.Format < 1:
		return nil, fmt.Errorf("%s is damaged; check that the right disk is at %s, and remove that file", p.memoFile(), p.path())
	default:
		return &m, nil
	}
}

// matches reports whether the directory is still where the memo found it.
func (p poolDir) matches(m poolMemo) (bool, error) {
	if m.Mark == "" {
		return !p.separate(), nil
	}
	_, err := os.Lstat(filepath.Join(p.path(), m.Mark))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// check fails unless the directory is where it should be. It also reports whether the
// directory has a memo.
func (p poolDir) check() (known bool, err error) {
	m, err := p.memo()
	if err != nil {
		return false, err
	}
	if m == nil {
		return false, p.checkConfigured(true)
	}
	same, err := p.matches(*m)
	switch {
	case err != nil || same && m.Mark != "":
		return true, err
	case same:
		return true, p.checkConfigured(false)
	}
	accept := "`belay volume accept " + hostconf.Quote(p.path()) + "`"
	if m.Mark == "" {
		return true, fmt.Errorf("%s was a plain directory, and a mount or a link now hides the volumes in it; "+
			"undo that or, once their data has been copied over, run %s", p.path(), accept)
	}
	return true, fmt.Errorf("the disk that holds the volumes is not at %s; mount it, and belay will go on; "+
		"or, if it is gone for good, accept what is there now with %s", p.path(), accept)
}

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

// checkConfigured fails if a mount that is configured for the directory is missing. It
// ignores those that hold the root itself. With manual, it also requires those that the
// boot does not mount.
func (p poolDir) checkConfigured(manual bool) error {
	all := configuredMounts()
	if len(all) == 0 {
		return nil
	}
	path := hostconf.Resolve(p.path())
	var own []hostconf.Mount
	for _, m := range all {
		m.Manual = m.Manual && !manual
		if !fspath.Contains(hostconf.Toward(m.Point, path), p.root) {
			own = append(own, m)
		}
	}
	return hostconf.CheckMounted(path, own)
}

// remember records where the directory is now. If two processes do so at once, each leaves
// a mark, so it does not matter whose memo stays.
func (p poolDir) remember() (poolMemo, error) {
	m := poolMemo{Format: poolFormat}
	if p.separate() {
		m.Mark = markPrefix + strings.ToLower(rand.Text()[:16])
		if err := durable.WriteFile(filepath.Join(p.path(), m.Mark), nil); err != nil {
			return m, err
		}
	}
	data, err := json.Marshal(m)
	if err == nil {
		err = durable.MakeDir(filepath.Dir(p.memoFile()))
	}
	if err != nil {
		return m, err
	}
	return m, durable.WriteFile(p.memoFile(), append(data, '\n'))
}

// Check fails while a disk that holds a root's volumes is missing. It
// changes nothing, and can block on a hung mount.
func Check(root string) error {
	for _, p := range poolDirs(root) {
		if _, err := p.check(); err != nil {
			return err
		}
	}
	return nil
}

// Use is Check for one kind of volume. At the first use it remembers
// where the pool is.
func Use(root, kind string) error {
	for _, p := range poolDirs(root, kind) {
		known, err := p.check()
		if err == nil && !known {
			_, err = p.remember()
		}
		// A full disk must not stop the deletion that would make room.
		if err != nil && !slices.ContainsFunc([]error{unix.ENOSPC, unix.EDQUOT, unix.EROFS}, func(full error) bool { return errors.Is(err, full) }) {
			return err
		}
	}
	return nil
}

// Learn remembers a pool that already has a disk or data before its first use. If it
// fails, the next Use tries again and reports the error.
func Learn(root string) {
	// Only the first start looks into the pool, since its mount may hang.
	if m, err := (poolDir{root: root}).memo(); m != nil || err != nil {
		return
	}
	for _, p := range poolDirs(root) {
		if !p.separate() && p.isEmpty() {
			continue
		}
		known, err := p.check()
		if err == nil && !known {
			_, err = p.remember()
		}
		if err != nil {
			return
		}
	}
}

// Accept makes the root expect the disks that are now at the pool's directories, at or
// beneath top. It returns nothing if none of those directories has been used.
func Accept(root, top string) ([]api.Acceptance, error) {
	var done []api.Acceptance
	for _, p := range poolDirs(root) {
		if !fspath.Contains(top, p.path()) && !fspath.Contains(hostconf.Resolve(top), hostconf.Resolve(p.path())) {
			continue
		}
		was, err := p.memo()
		if err != nil {
			return nil, err
		}
		if was == nil {
			continue
		}
		same, err := p.matches(*was)
		if err == nil {
			err = p.checkConfigured(false)
		}
		now := *was
		if err == nil && !same {
			now, err = p.remember()
		}
		if err != nil {
			return nil, err
		}
		if !same || p.kind == "" || now.Mark != "" {
			done = append(done, api.Acceptance{Path: p.path(), Was: was.String(), Now: now.String(), Changed: !same})
		}
	}
	return done, nil
}

// IsMark reports whether a file's name shows that its directory is a pool
// which is mounted or linked into some root.
func IsMark(name string) bool { return strings.HasPrefix(name, markPrefix) }
