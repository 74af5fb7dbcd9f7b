// Package recordfiles keeps a node's volume records, one small file each.
package recordfiles

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/agent/root"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/driver/pool"
	"github.com/belay-storage/belay/internal/linux/durable"
)

const (
	dirName = "records"
	suffix  = ".json"
)

// Files implements records.Files for a root.
type Files struct{ Root string }

// csiDir is named for this machine. Otherwise a copy of the root would find the original's
// volumes on a back end that both can reach.
func (f Files) csiDir() string { return filepath.Join(f.Root, dirName, root.Machine()) }

// path is inside the pool for a built-in volume, so that its record moves with the data,
// even to another machine.
func (f Files) path(key records.Key) (string, error) {
	if !key.InPool() {
		return filepath.Join(f.csiDir(), key.ID()+suffix), nil
	}
	p, _, err := base.Use(f.Root, key.Driver, key.Handle)
	return recordIn(p, key), err
}

func recordIn(p pool.Pool, key records.Key) string { return p.Record(key.Driver, key.Handle) }

func fileID(key records.Key) string {
	if key.InPool() {
		key.Handle, _ = builtin.SplitHandle(key.Handle)
	}
	return key.ID()
}

// Get implements records.Files.
func (f Files) Get(_ context.Context, key records.Key) (records.Record, error) {
	path, err := f.path(key)
	if err != nil {
		return records.Record{}, err
	}
	return readRecord(path)
}

// Put implements records.Files.
func (f Files) Put(_ context.Context, record records.Record) error {
	path, err := f.path(record.Key())
	if err != nil {
		return err
	}
	old, err := readRecord(path)
	if err != nil {
		return err
	}
	record = record.Over(old)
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
	for _, file := range []string{identityBeside(path), path} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return base.SyncDir(filepath.Dir(path))
}

// OpenPools implements records.Pools.
func (f Files) OpenPools(_ context.Context, paths []string) (map[string]string, error) {
	refused := map[string]string{}
	for _, path := range paths {
		p := pool.At(f.Root, path)
		if err := p.Open(); err != nil {
			refused[p.ID] = err.Error()
		}
	}
	return refused, nil
}

// List implements records.Files.
func (f Files) List(context.Context) (records.Listing, error) {
	ofCSI, err := readRecords(f.csiDir())
	if err != nil {
		return records.Listing{}, err
	}
	pools, err := pool.All(f.Root)
	if err != nil {
		return records.Listing{}, err
	}
	listing := records.Listing{Records: ofCSI, Pools: map[string]string{}}
	for i, failure := range pool.ProbeAll(pools) {
		p := pools[i]
		if failure == nil {
			failure = list(p, &listing)
		}
		switch {
		case failure != nil:
			listing.Pools[p.ID] = failure.Error()
		case p.ID != "":
			listing.Pools[p.ID] = ""
		}
	}
	return listing, nil
}

// list adds all of a pool's volumes, or none.
func list(p pool.Pool, to *records.Listing) error {
	found, recordsErr := readRecords(p.Dir(pool.Records))
	dirs, dirsErr := directories(p)
	images, imagesErr := images(p)
	if err := cmp.Or(recordsErr, dirsErr, imagesErr); err != nil {
		return err
	}
	// The pool may have been at another path when a record was written.
	for _, record := range found {
		name, _ := builtin.SplitHandle(record.Key().Handle)
		record.Volume.Spec.CSI.Handle = p.Handle(name)
	}
	to.Records, to.Data = append(to.Records, found...), slices.Concat(to.Data, dirs, images)
	return nil
}

func readRecords(dir string) ([]records.Record, error) {
	entries, err := readDir(dir)
	var found []records.Record
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); !ok || !layout.IsHash(id) {
			continue
		}
		record, err := readRecord(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if record.Volume.Spec.CSI != nil {
			found = append(found, record)
		}
	}
	return found, err
}

// readRecord returns the zero record for a file that is missing or damaged.
func readRecord(path string) (records.Record, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return records.Record{}, err
	}
	var record records.Record
	switch err := json.Unmarshal(data, &record); {
	case record.Format > records.Format:
		return records.Record{}, fmt.Errorf("%s has format %d, and this belay reads up to %d; use a newer belay", path, record.Format, records.Format)
	case err == nil && record.Volume.Spec.CSI != nil && fileID(record.Key())+suffix == filepath.Base(path):
		return record, nil
	default:
		return records.Record{}, nil
	}
}

// directories and images list only names that belay gives out. Other data in
// the pool was put there by hand, for a PersistentVolume that names it.
func directories(p pool.Pool) ([]records.Data, error) {
	entries, err := readDir(p.Dir(builtin.Dir))
	var found []records.Data
	for _, entry := range entries {
		if model.Provisioned(entry.Name()) {
			found = append(found, records.Data{Key: records.Key{Driver: builtin.Dir, Handle: p.Handle(entry.Name())}})
		}
	}
	return found, err
}

func images(p pool.Pool) ([]records.Data, error) {
	entries, err := readDir(p.Dir(builtin.Disk))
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
		found = append(found, records.Data{Key: records.Key{Driver: builtin.Disk, Handle: p.Handle(handle)}, Size: info.Size(), Block: raw[handle]})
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
