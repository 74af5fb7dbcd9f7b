package trash

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fault"
)

// Item is data that is to go to the trash.
type Item struct {
	// Path is that of a directory or image, in a directory of volumes.
	Path string
	// Beside has the files that belong with it, whose paths start with Path. They get
	// links in the trash, and the caller removes them afterwards.
	Beside []string
	// Record says whose the data is, as JSON.
	Record []byte
	Keep   time.Duration
}

// Put moves data to the trash, unless a mount or a loop device uses it. Data that is
// missing is no error, so the call can be repeated.
func Put(ctx context.Context, item Item) error {
	if missing(item.Path) {
		return nil
	}
	l := label{Format: format, Name: filepath.Base(item.Path), Record: item.Record}
	// The scan comes last, so that as little as possible can arrive between it and the move.
	brief, cancel := context.WithTimeout(ctx, measureAtOnce)
	l.Bytes = measure(brief, append([]string{item.Path}, item.Beside...)...)
	cancel()
	if err := checkUnused(ctx, item.Path); err != nil {
		return err
	}
	b := binOf(filepath.Dir(item.Path))
	return b.locked(func() error {
		_, now, err := b.read()
		if err != nil {
			return err
		}
		e := entry{bin: b, id: newID(now.Elapsed, item.Keep)}
		l.Destroyed = now.Date
		if err := e.prepare(now, l, item); err != nil {
			return errors.Join(err, e.dropUnused())
		}
		fault.Point("trash.prepared")
		if err := os.Rename(item.Path, e.path(dataFile)); err != nil {
			return errors.Join(err, e.dropUnused())
		}
		fault.Point("trash.moved")
		return errors.Join(durable.SyncDir(e.path()), durable.SyncDir(b.volumes()))
	})
}

// prepare durably makes all of an entry but its data.
func (e entry) prepare(now clock, l label, item Item) error {
	if err := durable.MakeDir(string(e.bin)); err != nil {
		return err
	}
	if err := os.Mkdir(e.path(), 0o700); err != nil {
		return err
	}
	fault.Point("trash.made")
	for _, path := range item.Beside {
		err := os.Link(path, e.path(dataFile+strings.TrimPrefix(path, item.Path)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if l.Bytes == nil {
		if err := os.WriteFile(e.path(unmeasuredFile), nil, 0o600); err != nil {
			return err
		}
	}
	// Each of these also syncs the directory that holds the names made above.
	if err := e.bin.saveClock(now); err != nil {
		return err
	}
	return durable.WriteFile(e.path(labelFile), model.Encode(l))
}

// dropUnused removes an entry that has no data. The bin is locked.
func (e entry) dropUnused() error {
	if !e.lacks(dataFile) {
		return nil
	}
	return errors.Join(removeFlat(e.path()), e.bin.tidy())
}

// removeFlat removes a directory that holds only files.
func removeFlat(dir string) error {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
	}
	if err == nil {
		err = os.Remove(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Gone is in the message for an entry that is no longer there to be brought back.
const Gone = "is no longer in the trash"

// Restore moves an entry's data to a path in the directory that it came from. It never
// replaces anything, and can be repeated.
func Restore(ctx context.Context, id, path string) error {
	e, ok := binOf(filepath.Dir(path)).parse(id)
	if !ok {
		return &driver.Error{Code: driver.Rejected, Message: fmt.Sprintf("%q names no entry of the trash", id)}
	}
	return e.bin.locked(func() error {
		switch offered, taken := e.offered(), !missing(path); {
		case offered && taken:
			return &driver.Error{Code: driver.Rejected, Message: path + " exists, so the data stays in the trash; delete the claim, and undelete it with --as"}
		case offered:
			if err := e.moveOut(ctx, path); err != nil {
				return err
			}
		case !taken:
			return &driver.Error{Code: driver.Rejected, Message: "its data " + Gone + "; delete the claim"}
		}
		return errors.Join(durable.SyncDir(e.bin.volumes()), e.dropUnused())
	})
}

func (e entry) moveOut(ctx context.Context, path string) error {
	if err := checkUnused(ctx, e.path(dataFile)); err != nil {
		return err
	}
	files, err := os.ReadDir(e.path())
	if err != nil {
		return err
	}
	// These go first, so that the image is never seen without them.
	for _, file := range files {
		suffix, ok := strings.CutPrefix(file.Name(), dataFile+".")
		if !ok {
			continue
		}
		if err := os.Link(e.path(file.Name()), path+"."+suffix); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if err := durable.SyncDir(e.bin.volumes()); err != nil {
		return err
	}
	fault.Point("trash.restoring")
	defer fault.Point("trash.restored")
	return os.Rename(e.path(dataFile), path)
}
