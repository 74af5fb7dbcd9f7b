package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/internal/linux/treewalk"
	"github.com/belay-storage/belay/rmtree"
)

// quarantineName is beside pods/ and plugins/, since kubelet deletes only inside those.
const quarantineName = "belay-quarantine"

// inParent calls act with a descriptor of the directory that path is in.
func inParent(root, path string, act func(parent int, name string) error) error {
	d, err := openDisk(root)
	if err != nil {
		return err
	}
	defer d.close()
	parent, err := d.open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer parent.Close()
	return act(int(parent.Fd()), filepath.Base(path))
}

// moveToQuarantine takes a path whole, by a rename, and returns where it went.
func moveToQuarantine(root string, s *site, path string) (string, error) {
	if err := os.MkdirAll(root+"/"+quarantineName, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(root+"/"+quarantineName, time.Now().UTC().Format("20060102T150405Z-"))
	if err != nil {
		return "", err
	}
	text := "belay found these files where only a mount should have been. It never deletes them.\nfrom: " + path + "\n"
	for _, p := range s.points {
		if fspath.Contains(p.path, path) {
			text += fmt.Sprintf("driver: %s\nhandle: %s\n", p.driver, p.handle)
		}
	}
	note, to := dir+"/ORIGIN.txt", dir+"/files"
	err = writeSynced(note, []byte(text))
	if err == nil {
		err = inParent(root, path, func(parent int, name string) error { return unix.Renameat(parent, name, unix.AT_FDCWD, to) })
	}
	if err != nil {
		_, _ = os.Remove(note), os.Remove(dir)
		return "", fmt.Errorf("%w; move the files away yourself", err)
	}
	return to, nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return cmp.Or(err, file.Sync(), file.Close())
}

// restoreMetadata writes in place: a file that is cut short is no worse than the
// old one, and a temporary file would keep kubelet from removing the directory.
func restoreMetadata(root, node string, p *point) error {
	text, err := json.Marshal(volumeData{Driver: p.driver, Handle: p.handle, PV: p.pv, Node: node, Attachment: p.attachmentName(node), Mode: "Persistent"})
	if err != nil {
		return err
	}
	if p.block {
		err := inParent(root, filepath.Dir(p.metadata), func(parent int, name string) error { return unix.Mkdirat(parent, name, 0o750) })
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	err = inParent(root, p.metadata, func(parent int, name string) error {
		path := treewalk.ProcPath(parent) + "/" + name
		if err := writeSynced(path, text); err != nil {
			return err
		}
		// A recent time would say that the running kubelet has staged the volume.
		return os.Chtimes(path, time.Time{}, time.Unix(0, 0))
	})
	if errors.Is(err, unix.ENOENT) {
		return nil // kubelet has removed the volume's directory meanwhile, so it needs no file there
	}
	return err
}

// removeSite removes the metadata last, so that a later run can finish the work.
func removeSite(ctx context.Context, root string, s *site) error {
	if len(s.mounts) > 0 {
		return fmt.Errorf("%s is still mounted", s.mounts[0].Path)
	}
	d, err := openDisk(root)
	if err != nil {
		return err
	}
	defer d.close()
	for _, path := range slices.Concat(s.bare, s.scratch, s.trees) {
		if s.pod == "" && slices.Contains(s.strays, path) {
			// The driver may have added files since they were first copied.
			if _, err := copyToQuarantine(root, s, path); err != nil {
				return err
			}
		} else if slices.Contains(s.bare, path) {
			if found, err := d.holdsData(path); found || err != nil {
				return cmp.Or(err, fmt.Errorf("files have appeared in %s; run again", path))
			}
		}
		if _, err := rmtree.RemoveContext(ctx, path, rmtree.Options{Scan: rmtree.ScanComplete}); err != nil {
			return err
		}
	}
	return nil
}
