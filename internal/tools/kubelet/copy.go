package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/treewalk"
)

// copyToQuarantine saves the files at a staging path and leaves them in place.
//
// They cannot be moved before NodeUnstageVolume: drivers such as ceph-csi note there
// which device to release, and answer OK without releasing it if the note has gone.
// They cannot be left to the driver either: they may be a pod's data, and some drivers
// delete all that they find. Each staged volume has one place in the quarantine, so a
// repair that is tried again adds only what is new.
func copyToQuarantine(root string, s *site, path string) (string, error) {
	dir := filepath.Join(root, quarantineName, "staging-"+digest(s.path)[:16])
	to := filepath.Join(dir, "files", filepath.Base(path))
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return "", err
	}
	note := fmt.Sprintf("belay copied these files before it unstaged the volume. They are the driver's own, or were written while the "+
		"volume was not mounted. It never deletes them.\nfrom: %s\ndriver: %s\nhandle: %s\n", filepath.Dir(path), s.points[0].driver, s.points[0].handle)
	if err := writeSynced(dir+"/ORIGIN.txt", []byte(note)); err != nil {
		return "", err
	}
	d, err := openDisk(root)
	if err != nil {
		return "", err
	}
	defer d.close()
	if err := d.copyTree(path, to); err != nil {
		return "", err
	}
	// The originals may be deleted next, from another filesystem.
	copied, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	return to, cmp.Or(os.NewSyscallError("syncfs", unix.Syncfs(int(copied.Fd()))), copied.Close())
}

// copyTree never replaces a file: one that differs from an earlier copy gets a number.
func (d *disk) copyTree(from, to string) error {
	source, err := d.open(from, unix.O_PATH)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	for name, n := to, 2; ; name, n = to+"."+strconv.Itoa(n), n+1 {
		earlier, err := os.Lstat(name)
		switch {
		case errors.Is(err, os.ErrNotExist) && info.IsDir(), err == nil && info.IsDir() && earlier.IsDir():
			return d.copyDir(from, name, info)
		case errors.Is(err, os.ErrNotExist):
			return copyFile(source, name, info)
		case err != nil:
			return err
		case earlier.Mode() == info.Mode() && earlier.Size() == info.Size() && earlier.ModTime().Equal(info.ModTime()):
			return nil
		}
	}
}

func (d *disk) copyDir(from, to string, info os.FileInfo) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	entries, err := d.list(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := d.copyTree(entry, filepath.Join(to, filepath.Base(entry))); err != nil {
			return err
		}
	}
	return copyAttributes(to, info)
}

// copyFile makes a hard link where it can, since that takes no room.
func copyFile(source *os.File, to string, info os.FileInfo) error {
	from := treewalk.ProcPath(int(source.Fd()))
	err := unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.AT_SYMLINK_FOLLOW)
	if !errors.Is(err, unix.EXDEV) || !info.Mode().IsRegular() {
		return os.NewSyscallError("link "+source.Name(), err)
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	err = cmp.Or(err, out.Close())
	if err != nil {
		return errors.Join(err, os.Remove(to))
	}
	return copyAttributes(to, info)
}

func copyAttributes(to string, info os.FileInfo) error {
	owner := info.Sys().(*syscall.Stat_t)
	return cmp.Or(os.Lchown(to, int(owner.Uid), int(owner.Gid)), os.Chmod(to, info.Mode()), os.Chtimes(to, time.Time{}, info.ModTime()))
}
