// Package recordfiles keeps a node's volume records, one small file each.
package recordfiles

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/durable"
)

const (
	dirName = "records"
	suffix  = ".json"
)

// Files implements records.Files for a root.
type Files struct{ Root string }

// poolDir is inside the pool, so that its records move with the data, even to another
// machine.
func (f Files) poolDir() string { return filepath.Join(f.Root, layout.Volumes, dirName) }

// csiDir is named for this machine. Otherwise a copy of the root would find the original's
// volumes on a back end that both can reach.
func (f Files) csiDir() string { return filepath.Join(f.Root, dirName, root.Machine()) }

func (f Files) path(key records.Key) (string, error) {
	if key.InPool() {
		return filepath.Join(f.poolDir(), key.ID()+suffix), base.CheckPool(f.Root)
	}
	return filepath.Join(f.csiDir(), key.ID()+suffix), nil
}

// Put implements records.Files.
func (f Files) Put(_ context.Context, record records.Record) error {
	path, err := f.path(record.Key())
	if err != nil {
		return err
	}
	if err := durable.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.WriteFile(path, append(model.Encode(record), '\n'))
}

// Drop implements records.Files.
func (f Files) Drop(_ context.Context, key records.Key) error {
	path, err := f.path(key)
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return base.SyncDir(filepath.Dir(path))
}

// List implements records.Files.
func (f Files) List(context.Context) (records.Listing, error) {
	var listing records.Listing
	if err := base.CheckPool(f.Root); err != nil {
		return listing, err
	}
	for _, dir := range []string{f.poolDir(), f.csiDir()} {
		found, err := readRecords(dir)
		if err != nil {
			return listing, err
		}
		listing.Records = append(listing.Records, found...)
	}
	dirs, err := f.directories()
	if err != nil {
		return listing, err
	}
	images, err := f.images()
	listing.Data = append(dirs, images...)
	return listing, err
}

func readRecords(dir string) ([]records.Record, error) {
	entries, err := readDir(dir)
	var found []records.Record
	for _, entry := range entries {
		id, ok := strings.CutSuffix(entry.Name(), suffix)
		if !ok || !layout.IsHash(id) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		var record records.Record
		err = json.Unmarshal(data, &record)
		switch {
		case record.Format > records.Format:
			return nil, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, record.Format, records.Format)
		case err == nil && record.Volume.Spec.CSI != nil && record.Key().ID() == id:
			found = append(found, record)
		}
	}
	return found, err
}

// directories and images list only names that belay gives out. Other data in
// the pool was put there by hand, for a PersistentVolume that names it.
func (f Files) directories() ([]records.Data, error) {
	entries, err := readDir(filepath.Join(f.Root, layout.Volumes, builtin.Dir))
	var found []records.Data
	for _, entry := range entries {
		if model.Provisioned(entry.Name()) {
			found = append(found, records.Data{Key: records.Key{Driver: builtin.Dir, Handle: entry.Name()}})
		}
	}
	return found, err
}

func (f Files) images() ([]records.Data, error) {
	entries, err := readDir(filepath.Join(f.Root, layout.Volumes, builtin.Disk))
	raw := map[string]bool{}
	for _, entry := range entries {
		if handle, ok := strings.CutSuffix(entry.Name(), ".img.raw"); ok {
			raw[handle] = true
		}
	}
	var found []records.Data
	for _, entry := range entries {
		handle, ok := strings.CutSuffix(entry.Name(), ".img")
		if !ok || !model.Provisioned(handle) {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found = append(found, records.Data{Key: records.Key{Driver: builtin.Disk, Handle: handle}, Size: info.Size(), Block: raw[handle]})
	}
	return found, err
}

func readDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}
