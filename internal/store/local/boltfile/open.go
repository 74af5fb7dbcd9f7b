// Package boltfile keeps checksummed records in a bbolt file that survives
// damage and a full disk. The store and the journal are each one such file.
package boltfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/internal/linux/fault"
)

// errNewer is a file that a later belay wrote. It is left untouched.
var errNewer = errors.New("run the newer belay that wrote it")

// Options says how to open a file.
type Options struct {
	// Name starts the names of the fault points around each sync.
	Name string
	// ReadOnly changes nothing on disk and takes no lock.
	ReadOnly bool
	// Salvage keeps the good records of a damaged file, which otherwise has none.
	Salvage bool
	// Secrets, if set, lists what a record holds that must not outlast it. A write that
	// drops any of that also overwrites the record's earlier values.
	Secrets func(key string, value []byte) []string
}

// Loaded is what a file held when it was opened.
type Loaded struct {
	Records map[string][]byte
	// Missing says that there was no file.
	Missing bool
	// Damage says what was wrong with the file, and where it was kept.
	Damage string
}

// File is an open file. It is safe for concurrent use.
type File struct {
	name, path string
	secrets    func(key string, value []byte) []string

	mu     sync.Mutex
	file   *os.File
	db     *bbolt.DB
	totals totals
	// size is how much of the file has blocks on disk.
	size int64
	// reserveWhole is set if the last write left the reserve whole.
	reserveWhole bool
	// unwiped is set while unused pages may hold a secret that was dropped.
	unwiped bool
	// stopped is why no write is attempted.
	stopped error
}

// Open reads all records. Unless it is read-only, it makes a file that is
// missing, and replaces one that is damaged, keeping that under another name.
func Open(path string, options Options) (*File, Loaded, error) {
	flag := os.O_RDWR
	if options.ReadOnly {
		flag = os.O_RDONLY
	}
	found := contents{records: map[string][]byte{}}
	file, err := openRegular(path, flag)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return nil, Loaded{}, err
	}
	f := &File{name: options.Name, path: path, secrets: options.Secrets}
	if !missing {
		defer func() {
			if f.file != file {
				file.Close()
			}
		}()
		if !options.ReadOnly {
			err = lock(file)
		}
		if err == nil {
			found, err = readUnlocked(file, false)
		}
		if err != nil {
			return nil, Loaded{}, err
		}
	}
	loaded := Loaded{Records: found.records, Missing: missing}
	if found.damage != "" {
		loaded.Damage = path + " is damaged: " + found.damage
		if !options.Salvage {
			clear(loaded.Records)
		}
	}
	switch {
	case options.ReadOnly:
		f.stopped, err = errors.New("it is open for reading only"), nil
	case missing || loaded.Damage != "":
		err = f.replace(&loaded)
	default:
		f.totals = found.totals
		err = makeDurable(file)
		if err == nil {
			err = f.attach(file)
		}
	}
	if err != nil {
		return nil, Loaded{}, err
	}
	return f, loaded, nil
}

// lock waits a little, since a killed process drops its locks in no fixed order.
func lock(file *os.File) error {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil && stillNamed(file):
			return nil
		case err == nil, time.Now().After(deadline):
			return fmt.Errorf("%s is in use by another process; stop that first", file.Name())
		case !errors.Is(err, unix.EWOULDBLOCK):
			return &os.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
	}
}

// stillNamed is false if the lock's last holder renamed or replaced the file.
func stillNamed(file *os.File) bool {
	opened, errOpened := file.Stat()
	named, errNamed := os.Stat(file.Name())
	return errOpened == nil && errNamed == nil && os.SameFile(opened, named)
}

// makeDurable syncs the commit that was just read, before anything acts on it. The last
// writer may have been killed before its sync. If that sync failed, the kernel counts the
// meta page as written, so it is written again.
func makeDurable(file *os.File) error {
	metas := make([]byte, 2*pageSize)
	_, err := file.ReadAt(metas, 0)
	if err == nil {
		_, err = file.WriteAt(metas, 0)
	}
	if err == nil {
		err = unix.Fdatasync(int(file.Fd()))
	}
	if err == nil {
		err = syncParent(file.Name())
	}
	if err != nil {
		return fmt.Errorf("sync %s: %w; check the disk, and try again", file.Name(), err)
	}
	return nil
}

// attach hands a locked file to bbolt.
func (f *File) attach(file *os.File) error {
	db, err := bbolt.Open(f.path, 0, &bbolt.Options{
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return file, nil },
		PageSize:     pageSize,
		NoStatistics: true,
	})
	if err != nil {
		return fmt.Errorf("open %s: %w", f.path, err)
	}
	// With this, MaxSize limits the pages in use and not the next step of growth.
	db.AllocSize = 0
	f.file, f.db = file, db
	if err := f.measure(); err != nil {
		return errors.Join(err, db.Close())
	}
	return nil
}

// replace builds a file under a temporary name, so that the real name always
// has a whole one and an empty file there is known to be damage.
func (f *File) replace(loaded *Loaded) (err error) {
	temporary := f.path + ".new"
	file, err := os.OpenFile(temporary, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	if err := lock(file); err != nil {
		return errors.Join(err, file.Close())
	}
	defer func() {
		if err != nil {
			_, _ = f.Close(), file.Close()
			_ = os.Remove(temporary)
			if loaded.Damage != "" {
				err = fmt.Errorf("%s, and cannot be replaced: %w", loaded.Damage, err)
			}
		}
	}()
	if _, err := os.Lstat(f.path); err == nil && loaded.Missing {
		return fmt.Errorf("%s is a link that leads nowhere, or another process has just made it; check it and try again", f.path)
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	if err := f.attach(file); err != nil {
		return err
	}
	if err := f.db.Update(initialize); err != nil {
		return fmt.Errorf("make %s: %w", f.path, err)
	}
	if err := f.measure(); err != nil {
		return err
	}
	if err := f.write(loaded.Records, true); err != nil {
		return err
	}
	if loaded.Damage != "" {
		kept, err := keep(f.path, "damaged")
		if err != nil {
			return err
		}
		loaded.Damage += "; it is kept as " + kept
	}
	if err := os.Rename(temporary, f.path); err != nil {
		return err
	}
	fault.Point(f.name + ".before")
	defer fault.Point(f.name + ".after")
	return syncParent(f.path)
}

func initialize(tx *bbolt.Tx) error {
	header, err := tx.CreateBucket([]byte(headerBucket))
	if err != nil {
		return err
	}
	if _, err := tx.CreateBucket([]byte(recordsBucket)); err != nil {
		return err
	}
	return header.Put([]byte(formatKey), seal(formatKey, []byte(strconv.Itoa(format))))
}

// SetAside renames a file that is not open to PATH.LABEL-N, and returns that.
func SetAside(path, label string) (string, error) {
	kept, err := keep(path, label)
	if err != nil {
		return "", err
	}
	if err := os.Remove(path); err != nil {
		return "", err
	}
	return kept, syncParent(path)
}

// keep gives a file a second name, and never one that is taken.
func keep(path, label string) (string, error) {
	for n := 1; ; n++ {
		kept := fmt.Sprintf("%s.%s-%d", path, label, n)
		switch err := os.Link(path, kept); {
		case err == nil:
			return kept, syncParent(path)
		case !errors.Is(err, fs.ErrExist):
			return "", err
		}
	}
}

func syncParent(path string) error { return durable.SyncDir(filepath.Dir(path)) }

// Close releases the file. It may be called more than once.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	db, file := f.db, f.file
	f.db, f.file, f.stopped = nil, nil, errors.New("it is closed")
	switch {
	case db != nil:
		return db.Close()
	case file != nil:
		// bbolt panicked, and its mapping would keep the lock.
		return errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_UN), file.Close())
	default:
		return nil
	}
}
