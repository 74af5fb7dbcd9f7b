package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/driver/base"
)

// The layout is kubelet's, which programs watch for changes:
//
//	name -> ..data/name
//	..data -> ..2026_01_02_15_04_05.123456, the current generation
const (
	dataLink    = "..data"
	newDataLink = "..data_tmp"
)

// content is every file and directory of a generation, by relative path.
type content map[string]entry

type entry struct {
	mode  fs.FileMode
	group int
	data  []byte
}

func contentOf(files []driver.File, group *int64) (content, error) {
	dir := entry{mode: fs.ModeDir | 0o755, group: os.Getegid()}
	var forGroup fs.FileMode
	if group != nil {
		if *group < 0 || *group > math.MaxInt32 {
			return nil, base.Errorf(driver.Rejected, "%d is not a group ID", *group)
		}
		dir.group, dir.mode, forGroup = int(*group), dir.mode|fs.ModeSetgid, 0o440
	}
	c := content{".": dir}
	for _, file := range files {
		path := filepath.Clean(file.Path)
		if !filepath.IsLocal(file.Path) || strings.HasPrefix(path, "..") || strings.Contains(path, "\x00") {
			return nil, base.Errorf(driver.Rejected, "%q cannot name a file: use a relative path that does not start with two dots", file.Path)
		}
		_, clash := c[path]
		c[path] = entry{fs.FileMode(file.Mode).Perm() | forGroup, dir.group, file.Data}
		for parent := filepath.Dir(path); parent != "."; parent = filepath.Dir(parent) {
			other, taken := c[parent]
			clash = clash || taken && !other.mode.IsDir()
			c[parent] = dir
		}
		if clash {
			return nil, base.Errorf(driver.Rejected, "the path %q clashes with another of the volume: change one", file.Path)
		}
	}
	return c, nil
}

// isIn reports whether a generation holds exactly this content.
func (c content) isIn(generation string) bool {
	differs := errors.New("differs")
	seen := 0
	err := fs.WalkDir(os.DirFS(generation), ".", func(path string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		seen++
		want, wanted := c[path]
		info, err := found.Info()
		if err != nil || !wanted || info.Mode() != want.mode {
			return differs
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Gid) != want.group {
			return differs
		}
		if !info.IsDir() {
			if data, err := os.ReadFile(filepath.Join(generation, path)); err != nil || !bytes.Equal(data, want.data) {
				return differs
			}
		}
		return nil
	})
	return err == nil && seen == len(c)
}

// install writes a new generation, makes it current, and returns its name.
func (c content) install(dir string) (string, error) {
	generation, err := os.MkdirTemp(dir, time.Now().UTC().Format("..2006_01_02_15_04_05."))
	if err != nil {
		return "", err
	}
	for _, path := range slices.Sorted(maps.Keys(c)) { // a directory sorts before what it holds
		if err := c[path].write(filepath.Join(generation, path)); err != nil {
			return "", fmt.Errorf("write %q with group %d: %w", path, c[path].group, errors.Unwrap(err))
		}
	}
	if err := c["."].write(dir); err != nil {
		return "", err
	}
	name, next := filepath.Base(generation), filepath.Join(dir, newDataLink)
	_ = os.Remove(next) // left by a kill, if it is there
	if err := os.Symlink(name, next); err != nil {
		return "", err
	}
	// The links come first, so that one rename brings in every name at once.
	if err := c.link(dir); err != nil {
		return "", err
	}
	return name, os.Rename(next, filepath.Join(dir, dataLink))
}

func (e entry) write(path string) (err error) {
	if e.mode.IsDir() {
		err = os.MkdirAll(path, 0o700)
	} else {
		// A child forked now would hold the file open until its exec, and a
		// mount with a writer cannot be made read-only.
		syscall.ForkLock.RLock()
		err = os.WriteFile(path, e.data, 0o600)
		syscall.ForkLock.RUnlock()
	}
	if err == nil {
		err = os.Chown(path, -1, e.group)
	}
	if err == nil {
		err = os.Chmod(path, e.mode)
	}
	return err
}

func (c content) link(dir string) error {
	for path := range c {
		if path == "." || strings.Contains(path, "/") {
			continue
		}
		if err := os.Symlink(dataLink+"/"+path, filepath.Join(dir, path)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
