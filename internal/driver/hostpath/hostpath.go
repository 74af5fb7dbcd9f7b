// Package hostpath provides hostPath and local volumes: paths that belong to
// the node, which belay shows to a workload and never changes.
package hostpath

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/driver/base"
	"github.com/belay-storage/belay/internal/linux/mount"
)

const (
	directoryOrCreate = "DirectoryOrCreate"
	fileOrCreate      = "FileOrCreate"
)

// types gives the kind of file that each hostPath type demands.
var types = map[string]fs.FileMode{
	directoryOrCreate: fs.ModeDir,
	"Directory":       fs.ModeDir,
	fileOrCreate:      0,
	"File":            0,
	"Socket":          fs.ModeSocket,
	"CharDevice":      fs.ModeDevice | fs.ModeCharDevice,
	"BlockDevice":     fs.ModeDevice,
}

var kindNames = map[fs.FileMode]string{
	fs.ModeDir:                        "a directory",
	0:                                 "a file",
	fs.ModeSocket:                     "a socket",
	fs.ModeNamedPipe:                  "a pipe",
	fs.ModeDevice | fs.ModeCharDevice: "a character device",
	fs.ModeDevice:                     "a block device",
}

// Driver serves one of the two kinds.
type Driver struct {
	base.Unimplemented
	local bool
	guard *rootGuard
}

// New returns the driver of hostPath volumes.
func New(root string) Driver { return Driver{guard: &rootGuard{root: root}} }

// NewLocal returns the driver of local volumes.
func NewLocal(root string) Driver { return Driver{local: true, guard: &rootGuard{root: root}} }

// Publish implements driver.Driver.
func (d Driver) Publish(ctx context.Context, request driver.MountRequest) error {
	path, pathType := request.Volume.Attributes[builtin.AttrPath], request.Volume.Attributes[builtin.AttrType]
	if !filepath.IsAbs(path) || strings.Contains(path, "\x00") {
		return base.Errorf(driver.Rejected, "the path %q is not absolute", path)
	}
	if _, known := types[pathType]; !known && pathType != "" {
		return base.Errorf(driver.Rejected, "%q is not a hostPath type: use one such as Directory, File or Socket", pathType)
	}
	if d.local && !request.Volume.Block {
		request = base.Hardened(request)
	}
	options, err := base.MountOptions(request)
	if err != nil {
		return err
	}
	// A live target keeps what it was given, even if the host has replaced that.
	switch m, err := mount.Published(request.TargetPath, options); {
	case err != nil:
		return err
	case m != nil && !d.leadsElsewhere(*m, filepath.Clean(path), request):
		return nil
	case m != nil:
		if err := mount.UnmountAll(ctx, request.TargetPath); err != nil {
			return err
		}
	}
	source, err := d.openChecked(filepath.Clean(path), request.Volume)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	kind := info.Mode().Type()
	want, demanded := types[pathType]
	switch {
	case request.Volume.Block:
		want, demanded = fs.ModeDevice, true
	case d.local && kind == fs.ModeDevice:
		return d.mountDevice(source, request, options)
	case d.local:
		want, demanded = fs.ModeDir, true
	}
	if demanded && kind != want {
		return fmt.Errorf("%s is %s, and the volume asks for %s: correct the path or the type", path, kindNames[kind], kindNames[want])
	}
	return d.bind(source, kind, request)
}

func (d Driver) bind(source *os.File, kind fs.FileMode, request driver.MountRequest) error {
	options, err := base.BindOptions(request)
	switch {
	case err != nil:
	case kind == fs.ModeDir:
		err = d.guard.check(source)
	case kind == fs.ModeDevice && options.ReadOnly():
		err = requireReadOnly(source)
	}
	if err != nil {
		return err
	}
	// The filesystem of a device's node is not the volume.
	switch {
	case kind == fs.ModeDevice:
		err = d.rememberRaw(source.Name(), source)
	case kind&fs.ModeDevice == 0:
		err = d.remember(source, false)
	}
	if err != nil {
		return err
	}
	attributes := request.Volume.Attributes
	propagation, topOnly := api.Propagation(attributes[builtin.AttrPropagation]), attributes[builtin.AttrTopOnly] == "true"
	return attachBind(d.guard.root, source, request.TargetPath, options, propagation, topOnly)
}

// remember records the filesystem of source the first time that its path is published.
// Later it refuses any other.
func (d Driver) remember(source *os.File, inside bool) error {
	found, err := identify(source, inside)
	if err != nil {
		return fmt.Errorf("identify the filesystem of %s: %w", source.Name(), err)
	}
	// A device with no filesystem yet must not be remembered as such.
	return recognise(d.guard.root, source.Name(), found, !inside || found.UUID != "")
}

// openChecked opens a path once its disk is there, and makes nothing before.
func (d Driver) openChecked(path string, volume model.DriverVolume) (*os.File, error) {
	pathType := volume.Attributes[builtin.AttrType]
	kind, demanded := types[pathType]
	required := volume.Attributes[builtin.AttrRequireMount] == "true" && !volume.Block && (!demanded || kind == fs.ModeDir)
	if err := checkMounts(path, required); err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		found, err := identifyPath(path, false)
		if err == nil {
			err = recognise(d.guard.root, path, found, false)
		}
		if err != nil {
			return nil, err
		}
	}
	source, err := open(path, pathType)
	if err != nil {
		return nil, err
	}
	// The disk may have gone since the first look. Now it is held.
	if err := checkMounts(path, required); err != nil {
		return nil, errors.Join(err, source.Close())
	}
	return source, nil
}

// Unpublish implements driver.Driver.
func (Driver) Unpublish(ctx context.Context, request driver.UnmountRequest) error {
	return mount.UnmountAll(ctx, request.Path)
}

func pin(path string) (*os.File, error) {
	// Without O_DIRECTORY, an O_PATH open would leave an automount point unmounted.
	if source, err := mount.Open(path, unix.O_DIRECTORY); err == nil {
		return source, nil
	}
	return mount.Open(path, 0)
}

// open makes a missing path only if its type says so.
func open(path, pathType string) (*os.File, error) {
	source, err := pin(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return source, err
	}
	switch pathType {
	case directoryOrCreate:
		err = os.MkdirAll(path, 0o755)
	case fileOrCreate:
		err = unix.Mknod(path, unix.S_IFREG|0o644, 0)
	default:
		return nil, base.Errorf(driver.Busy, "%s does not exist on this node: make it or mount its disk, and belay will go on", path)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	return mount.Open(path, 0)
}
