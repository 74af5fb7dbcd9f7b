// Package hostconf reads the mounts that a host is configured to have, from
// /etc/fstab and from systemd's mount units.
package hostconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/linux/fspath"
	"github.com/belay-storage/belay/mounts"
)

// Mount is one configured mount.
type Mount struct {
	// Point is clean and absolute, but may lead through symlinks; see Toward.
	Point, Source string
	// Unit is empty for a line of fstab.
	Unit string
	// Manual is set if the boot does not mount it, and Optional if the boot
	// goes on without it.
	Manual, Optional bool
}

// By names the configuration.
func (m Mount) By() string {
	if m.Unit == "" {
		return "/etc/fstab"
	}
	return "the systemd unit " + m.Unit
}

// String gives "/etc/fstab mounts /dev/md0 at /mnt/ssd".
func (m Mount) String() string { return fmt.Sprintf("%s mounts %s at %s", m.By(), m.Source, m.Point) }

// Command is the shell command that mounts it.
func (m Mount) Command() string {
	if m.Unit == "" {
		return "mount " + Quote(m.Point)
	}
	return "systemctl start " + Quote(m.Unit)
}

// Quote makes a word safe to paste into a shell.
func Quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+:=@,~"
	if strings.Trim(word, plain) == "" && word != "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Read returns the mounts that are configured in the tree at top, which is "/"
// or a process's root directory. With an error it returns what it could read.
func Read(top string) ([]Mount, error) {
	lines, fstabErr := ReadFstab(filepath.Join(top, "etc/fstab"))
	units, unitsErr := readUnits(top)
	return append(lines, units...), errors.Join(fstabErr, unitsErr)
}

var octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)

// unescape decodes a field of fstab as mount(8) does, where any byte may be written in octal.
func unescape(field string) string {
	return octalEscape.ReplaceAllStringFunc(field, func(escape string) string {
		value, _ := strconv.ParseUint(escape[1:], 8, 8)
		return string([]byte{byte(value)})
	})
}

// ReadFstab reads a file in the format of fstab(5). One that is missing is empty.
func ReadFstab(path string) ([]Mount, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var list []Mount
	for line := range strings.Lines(string(data)) {
		fields := append(strings.Fields(line), "", "", "", "")
		source, point, options := unescape(fields[0]), unescape(fields[1]), strings.Split(unescape(fields[3]), ",")
		if strings.HasPrefix(fields[0], "#") || fields[2] == "swap" || !filepath.IsAbs(point) {
			continue
		}
		list = append(list, Mount{
			Point: filepath.Clean(point), Source: withoutPassword(source),
			Manual: slices.Contains(options, "noauto"), Optional: slices.Contains(options, "nofail"),
		})
	}
	return list, err
}

// withoutPassword drops the credentials from a source such as ftp://user:password@host.
func withoutPassword(source string) string {
	start, end := strings.Index(source, "//"), strings.LastIndex(source, "@")
	if start < 0 || end < start || !strings.Contains(source[start:end], ":") {
		return source
	}
	return source[:start+2] + source[end+1:]
}

// Toward resolves the symlinks in a mount point, even if its end is missing. It enters
// only the mounts that lead to path, since any other may be hung.
func Toward(point, path string) string {
	return follow(point, func(next string) bool {
		return next != "/" && !strings.HasPrefix(path+"/", next+"/") && IsMounted(next)
	})
}

// Resolve follows all the symlinks of a path, also where its end is missing.
func Resolve(path string) string { return follow(path, func(string) bool { return false }) }

func follow(point string, stop func(string) bool) string {
	const maxLinks = 40
	at, rest := "/", strings.Split(point, "/")
	for links := 0; len(rest) > 0 && links < maxLinks; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		if stop(next) {
			return filepath.Join(next, filepath.Join(rest...))
		}
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at
}

// IsMounted reports whether path is a mount point, and asks nothing of the
// filesystem that is mounted there.
func IsMounted(path string) bool {
	parent, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV}
	switch fd, err := unix.Openat2(parent, filepath.Base(path), &how); {
	case err == nil:
		unix.Close(fd)
		return path == "/"
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM):
		_, mounted, _ := mounts.At(path) // slower, where it has to read the table
		return mounted
	default:
		return errors.Is(err, unix.EXDEV)
	}
}

// CheckMounted refuses a path that is meant to be on a disk which is missing.
// What was written there would fill the wrong disk, and vanish when the right one came.
func CheckMounted(path string, configured []Mount) error {
	for _, want := range configured {
		if want.Manual {
			continue
		}
		want.Point = Toward(want.Point, path)
		if fspath.Contains(want.Point, path) && !IsMounted(want.Point) {
			return fmt.Errorf("%s, but nothing is mounted there; mount it (%s) and try again", want, want.Command())
		}
	}
	return nil
}
