package hostconf

import (
	"cmp"
	"errors"
	"io/fs"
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

// readUnit returns no Point for a unit that is masked, broken or conditional, since
// systemd does not require its mount.
func readUnit(top, path string) (Mount, error) {
	m := Mount{Unit: filepath.Base(path)}
	if target, err := os.Readlink(path); err == nil && filepath.IsAbs(target) {
		path = filepath.Join(top, target)
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	if err != nil {
		return m, err
	}
	defer file.Close()
	options, _ := unit.DeserializeOptions(file)
	for _, option := range options {
		value := strings.ReplaceAll(option.Value, "%%", "%")
		switch {
		case strings.HasPrefix(option.Name, "Condition"):
			return Mount{}, nil
		case option.Name == "What":
			m.Source = withoutPassword(value)
		case option.Name == "Where" && filepath.IsAbs(value):
			m.Point = filepath.Clean(value)
		case option.Name == "Options":
			m.Optional = slices.Contains(strings.Split(value, ","), "nofail")
		}
	}
	if m.Point == "" && m.Source != "" {
		m.Point = unit.UnitNamePathUnescape(strings.TrimSuffix(m.Unit, ".mount"))
	}
	return m, nil
}
