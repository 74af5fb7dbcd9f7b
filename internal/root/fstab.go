package root

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/mounts"
)

var fstabEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// checkMounted refuses a path that is meant to be on a disk which is missing:
// a root there would fill the wrong disk, and vanish when the right one came.
func checkMounted(path, fstab string) error {
	data, err := os.ReadFile(fstab)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		if len(fields) < 3 || strings.HasPrefix(fields[0], "#") || fields[2] == "swap" || !filepath.IsAbs(fields[1]) ||
			len(fields) > 3 && slices.Contains(strings.Split(fields[3], ","), "noauto") {
			continue
		}
		point := resolveToward(fstabEscapes.Replace(fields[1]), path)
		if point == "/" || !within(path, point) {
			continue
		}
		_, mounted, err := mounts.At(point)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, mounts.ErrUnlisted) {
			return err
		}
		if !mounted {
			return fmt.Errorf("%s mounts %s at %s, but nothing is mounted there; mount it (mount %[3]s) and try again",
				fstab, fields[0], point)
		}
	}
	return nil
}

// resolveToward follows a mount point's symlinks until it is plain that it is
// not above path. It stops at any other mount, which may be hung.
func resolveToward(point, path string) string {
	const maxLinks = 40
	at, rest := "/", strings.Split(point, "/")
	for links := 0; len(rest) > 0 && links < maxLinks; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		if _, mounted, _ := mounts.At(next); mounted && !within(path, next) {
			return next
		}
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if links++; filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at
}
