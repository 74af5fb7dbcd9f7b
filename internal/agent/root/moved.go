package root

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/belay-storage/belay/internal/core/layout"
	"github.com/belay-storage/belay/internal/linux/durable"
	"github.com/belay-storage/belay/mounts"
)

// Moved records that the root now belongs to this machine. The user vouches that it will
// not run on the earlier one again. It reports whether that changed anything.
func (r *Root) Moved() (bool, error) {
	id, err := r.Identity()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if r.CheckMachine(id) == nil {
		return false, nil
	}
	if err := r.saveHome(); err != nil {
		return false, err
	}
	// The stamp stays until Bind has brought the records along.
	return true, r.rebind(Binding{MachineIDs: thisMachine(), Stamp: r.binding(id).Stamp})
}

// identityPatterns match every file that identifies a root or holds its records. The files
// that show it to be a copy come last, so that belay still refuses the root if Copied is
// interrupted.
var identityPatterns = []string{
	recordsName, layout.Pools, layout.Staging, layout.Workloads, layout.Docker, layout.Store + "*", layout.Journal + "*",
	"manifests*.json", "docker*.json", "seen.json", "status.json", layout.Identity, spareName,
}

// Copied turns a copy into a new root, which keeps only the data of its built-in volumes.
// It returns where the rest was set aside. Unless force is set, it refuses a root that
// shows no sign of being a copy.
func (r *Root) Copied(force bool) (string, error) {
	id, err := r.Identity()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if !force && r.CheckMachine(id) == nil {
		return "", fmt.Errorf("root %s belongs to this machine, as far as belay can tell; if it is a copy all the same, add --force", r.Path)
	}
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	for _, name := range []string{layout.Staging, layout.Workloads, layout.Docker} {
		if mounted := table.Under(filepath.Join(r.Path, name)); len(mounted) > 0 {
			return "", fmt.Errorf("a volume is mounted at %s; stop belay and its workloads, keep them from starting, reboot, and try again", mounted[0].Path)
		}
	}
	if err := r.eraseKeys(); err != nil {
		return "", err
	}
	aside, err := r.makeAside()
	if err != nil {
		return "", err
	}
	for _, pattern := range identityPatterns {
		names, _ := fs.Glob(os.DirFS(r.Path), pattern)
		for _, name := range names {
			if err := moveIfThere(filepath.Join(r.Path, name), filepath.Join(aside, name)); err != nil {
				return "", err
			}
		}
	}
	return aside, nil
}

// eraseKeys destroys this copy of the original's key, which opens its cluster's secrets.
func (r *Root) eraseKeys() error {
	for _, pattern := range []string{"node.key*", "copied-*/node.key*"} {
		names, _ := fs.Glob(os.DirFS(r.Path), pattern)
		for _, name := range names {
			if err := erase(filepath.Join(r.Path, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// erase overwrites a file before it removes it, since an image of the disk would keep
// its blocks. A link is only removed, since it may lead to the original's own file.
func erase(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink == 1 {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		_, err = file.Write(make([]byte, info.Size()))
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

func (r *Root) makeAside() (string, error) {
	for n := 1; ; n++ {
		path := filepath.Join(r.Path, "copied-"+strconv.Itoa(n))
		if err := os.Mkdir(path, 0o700); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
	}
}

func moveIfThere(from, to string) error {
	err := os.Rename(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(durable.SyncDir(filepath.Dir(to)), durable.SyncDir(filepath.Dir(from)))
}
