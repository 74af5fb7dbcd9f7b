package hostconf

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// unitDirs is in order of precedence. It leaves out what generators and
// systemd-mount write, which is fstab over again or does not outlast its mount.
var unitDirs = []string{"etc/systemd/system", "run/systemd/system", "usr/local/lib/systemd/system", "usr/lib/systemd/system", "lib/systemd/system"}

func readUnits(top string) ([]Mount, error) {
	var list []Mount
	var links []string
	var failure error
	seen := map[string]bool{}
	vendors := map[string]bool{}
	for _, dir := range unitDirs {
		entries, err := os.ReadDir(filepath.Join(top, dir))
		if !errors.Is(err, fs.ErrNotExist) {
			failure = cmp.Or(failure, err)
		}
		for _, entry := range entries {
			name := entry.Name()
			path := filepath.Join(top, dir, name)
			switch kind := filepath.Ext(name); {
			case kind == ".wants" || kind == ".requires":
				links = append(links, path)
			case kind == ".mount" && !seen[name]:
				seen[name], vendors[name] = true, strings.Contains(dir, "lib/")
				m, err := readUnit(top, path)
				failure = cmp.Or(failure, err)
				if m.Point != "" {
					list = append(list, m)
				}
			}
		}
	}
	for i, m := range list {
		list[i].Manual = !slices.ContainsFunc(links, func(dir string) bool {
			_, err := os.Lstat(filepath.Join(dir, m.Unit))
			return err == nil
		})
	}
	// A unit that a package ships and nobody has enabled, such as tmp.mount, is not expected
	// to be mounted.
	return slices.DeleteFunc(list, func(m Mount) bool { return m.Manual && vendors[m.Unit] }), failure
}

// dropIns returns the files that amend a unit, in the order in which they apply. Of those
// with one name, only the first that is found counts.
func dropIns(top, unit string) []string {
	names := []string{unit + ".d"}
	for i := strings.LastIndexByte(unit, '-'); i > 0; i = strings.LastIndexByte(unit[:i], '-') {
		names = append(names, unit[:i]+"-.mount.d")
	}
	found := map[string]string{}
	for _, group := range [][]string{names, {"mount.d"}} {
		for _, dir := range unitDirs {
			for _, name := range group {
				entries, _ := os.ReadDir(filepath.Join(top, dir, name)) // most do not exist
				for _, entry := range entries {
					found[entry.Name()] = cmp.Or(found[entry.Name()], filepath.Join(top, dir, name, entry.Name()))
				}
			}
		}
	}
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if filepath.Ext(name) == ".conf" {
			paths = append(paths, found[name])
		}
	}
	return paths
}

// readOptions returns none for a file that is masked or broken.
func readOptions(top, path string) ([]*unit.UnitOption, error) {
	if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
		path = filepath.Join(top, target)
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	options, _ := unit.DeserializeOptions(file)
	return options, nil
}

// readUnit returns no Point for a unit that is masked, broken or conditional, since
// systemd does not require its mount.
func readUnit(top, path string) (Mount, error) {
	m := Mount{Unit: filepath.Base(path)}
	options, err := readOptions(top, path)
	if len(options) == 0 {
		return m, err
	}
	for _, dropIn := range dropIns(top, m.Unit) {
		more, err := readOptions(top, dropIn)
		if err != nil {
			return m, err
		}
		options = append(options, more...)
	}
	conditional := false
	for _, option := range options {
		value := strings.ReplaceAll(option.Value, "%%", "%")
		switch {
		case strings.HasPrefix(option.Name, "Condition"):
			conditional = value != "" // an empty one clears all before it
		case option.Name == "What":
			m.Source = withoutPassword(value)
		case option.Name == "Where" && filepath.IsAbs(value):
			m.Point = filepath.Clean(value)
		case option.Name == "Options":
			m.Optional = slices.Contains(strings.Split(value, ","), "nofail")
		}
	}
	if conditional {
		return Mount{}, nil
	}
	if m.Point == "" && m.Source != "" {
		m.Point = unit.UnitNamePathUnescape(strings.TrimSuffix(m.Unit, ".mount"))
	}
	return m, nil
}
