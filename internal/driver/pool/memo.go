package pool

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/hostconf"
)

const (
	memoFormat = 1
	memoSuffix = ".json"
)

// memo is what a root remembers of one part of a pool.
type memo struct {
	Format int `json:"format"`
	// Path is the pool's, unless that is the default one.
	Path string `json:"path,omitempty"`
	// Mark names an empty file that belay left on the disk, and is empty for a plain
	// directory of the root. Unlike a UUID it works on every filesystem, and follows
	// the data when that is copied to a new disk.
	Mark string `json:"mark,omitempty"`
}

func (m memo) String() string {
	if m.Mark == "" {
		return "a plain directory"
	}
	return "the disk that holds " + m.Mark
}

// part is a pool's top, or its directory for one kind. Either can be a disk of its own.
type part struct {
	pool Pool
	kind string
}

func (p Pool) top() part { return part{pool: p} }

func (p Pool) parts() []part {
	parts := []part{p.top(), {p, builtin.Dir}, {p, builtin.Disk}}
	if p.ID == "" {
		parts = append(parts, part{p, builtin.EmptyDir})
	}
	return parts
}

func (p part) path() string { return p.pool.Dir(p.kind) }

func (p part) memoFile() string {
	name := strings.TrimSuffix(cmp.Or(p.pool.ID, layout.Volumes)+"-"+p.kind, "-")
	return filepath.Join(p.pool.Root, layout.Pools, name+memoSuffix)
}

// separate reports whether the part lies outside the directory above it, or outside the root.
func (p part) separate() bool {
	if p.pool.ID != "" && p.kind == "" || hostconf.IsMounted(p.path()) {
		return true
	}
	_, err := os.Readlink(p.path())
	return err == nil
}

// memo returns nil if the part has not been used.
func (p part) memo() (*memo, error) {
	data, err := os.ReadFile(p.memoFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var m memo
	switch err := json.Unmarshal(data, &m); {
	case m.Format > memoFormat:
		return nil, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", p.memoFile(), m.Format, memoFormat)
	case err != nil || m.Format < 1 || builtin.PoolID(m.Path) != p.pool.ID:
		return nil, fmt.Errorf("%s is damaged; check that the right disk is at %s, and remove that file",
			p.memoFile(), cmp.Or(p.path(), "the path of each class"))
	default:
		return &m, nil
	}
}

// matches reports whether the part is still where the memo found it.
func (p part) matches(m memo) (bool, error) {
	if m.Mark == "" {
		return !p.separate(), nil
	}
	_, err := os.Lstat(filepath.Join(p.path(), m.Mark))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (p part) acceptCommand() string { return "`belay volume accept " + hostconf.Quote(p.path()) + "`" }

// check fails unless the part is where it should be, and is this root's. It also
// reports whether the part has a memo.
func (p part) check() (known bool, err error) {
	m, err := p.memo()
	if err != nil {
		return false, err
	}
	if m == nil {
		return false, cmp.Or(p.checkConfigured(true), p.checkUnowned())
	}
	same, err := p.matches(*m)
	switch {
	case err != nil || same && m.Mark != "":
		return true, err
	case same:
		return true, p.checkConfigured(false)
	case m.Mark == "":
		return true, fmt.Errorf("%s was a plain directory, and a mount or a link now hides the volumes in it; "+
			"undo that or, once their data has been copied over, run %s", p.path(), p.acceptCommand())
	case len(p.foreignMarks()) > 0:
		return true, fmt.Errorf("another root has taken the pool at %s, or the wrong disk is there; mount the right one or, "+
			"if that root will not use the pool again, take it with %s", p.path(), p.acceptCommand())
	default:
		return true, fmt.Errorf("the disk that holds the volumes is not at %s; mount it, and belay will go on; "+
			"or, if it is gone for good, accept what is there now with %s", p.path(), p.acceptCommand())
	}
}

func (p part) use() error {
	known, err := p.check()
	if err == nil && !known {
		_, err = p.remember()
	}
	return err
}

// remember records where the part is now. If two processes of a root do so at once, each
// leaves a mark, so it does not matter whose memo stays.
func (p part) remember() (memo, error) {
	m := memo{Format: memoFormat}
	if p.pool.ID != "" {
		m.Path = p.pool.Path
	}
	err := durable.MakeDir(filepath.Dir(p.memoFile()))
	if err == nil && p.separate() {
		m.Mark, err = p.leaveMark()
	}
	if err != nil {
		return m, err
	}
	data, err := json.Marshal(m)
	if err != nil {
		return m, err
	}
	return m, durable.WriteFile(p.memoFile(), append(data, '\n'))
}
